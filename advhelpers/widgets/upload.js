// Sends the chosen file to forms.Photo in pieces, through a hidden text box. A server drops any
// message above its limit without a word: 10 MB in Jupyter, and perhaps less in Colab.
async (input) => {
  const PIECE = 600000;
  const [file] = input.files;
  const inbox = input.closest(".adv-live").querySelector(".adv-inbox input");
  if (!file) return;
  input.disabled = true;
  for (let start = 0; input.isConnected; start += PIECE) {
    const reader = new FileReader();
    reader.readAsDataURL(file.slice(start, start + PIECE));
    await new Promise((done) => (reader.onloadend = done));
    const data = reader.result?.split(",")[1] ?? "";
    inbox.value = JSON.stringify({ name: file.name, size: file.size, start, data });
    inbox.dispatchEvent(new Event("input", { bubbles: true }));
    while (input.isConnected && inbox.value.startsWith("{")) {
      await new Promise((done) => setTimeout(done, 10));
    }
    if (inbox.value !== "more") break;
  }
  input.disabled = false;
  input.value = "";
}
