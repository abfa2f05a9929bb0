"""Write the repository's address into _config.yml: python -m tools.book.set_address URL [BRANCH]"""

import json
import re
import sys

from tools.project import ROOT, read_source, repository

if __name__ == "__main__":
    config = ROOT / "_config.yml"
    text = read_source(config)
    wanted = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "main"
    if wanted != repository():
        setting = "repository:\n  url: {}\n  branch: {}\n".format(*map(json.dumps, wanted))
        config.write_text(re.sub(r"(?m)^repository:\n(  .*\n)+", lambda _: setting, text), "utf-8")
        repository()
