// Keys turn the slides. A slider or a drop-down keeps its arrows, and a clicker's keys always work.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const inControl = event.target.matches("input, select, summary, button");
  const keys = inControl ? {} : { ArrowRight: 1, " ": 1, ArrowLeft: -1 };
  const step = { ...keys, PageDown: 1, PageUp: -1 }[event.key];
  const slides = [...document.querySelectorAll("section")];
  const now = slides.findLastIndex((slide) => slide.getBoundingClientRect().top < innerHeight / 2);
  if (event.key === "n" && !inControl) slides[now].querySelector("details")?.toggleAttribute("open");
  if (!step) return;
  event.preventDefault();
  document.activeElement.blur();
  slides[now + step]?.scrollIntoView();
});
