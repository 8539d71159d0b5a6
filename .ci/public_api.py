"""Prints the crate's public API, from the pages that `cargo doc` wrote into the given folder."""

import html
import re
import sys
from pathlib import Path


def plain(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>|<a [^>]*class=\"tooltip\".*?</a>", "", markup, flags=re.DOTALL)
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).split())
    return text.replace("( ", "(").replace(", )", ")").replace("]pub", "] pub")


def describe(page: str) -> list[str]:
    # Implementations that every type gets are not ours to keep. Auto traits are.
    page = page.split('id="blanket-implementations"')[0]
    own, _, traits = page.partition('id="trait-implementations"')
    found = re.findall(r'<pre class="rust item-decl">(.*?)</pre>', own, re.DOTALL)
    found += re.findall(r'<h4 class="code-header">(pub .*?)</h4>', own, re.DOTALL)
    implemented = map(plain, re.findall(r'<h3 class="code-header">(impl.*?)</h3>', traits, re.DOTALL))
    return [
        *map(plain, found),
        *sorted(line for line in implemented if not re.search("Freeze|Unpin|Unwind|Structural", line)),
    ]


def main(folder: Path) -> None:
    for link in sorted(set(re.findall(r'<li><a href="([^"#]+\.html)">', (folder / "all.html").read_text()))):
        print(re.sub(r"\b[a-z]+\.(\w+)\.html", r"\1", link).replace("/", "::"))
        for line in describe((folder / link).read_text()):
            print(f"    {line}")


main(Path(sys.argv[1]))
