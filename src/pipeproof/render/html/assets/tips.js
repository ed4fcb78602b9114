"use strict";
// Details beside the pointer. They are set as text, never as markup: names come from users' files.

const tip = document.getElementById("tip");

function showTip(lines, x, y) {
  const rows = lines.map((line) => Object.assign(document.createElement("div"), { textContent: line }));
  tip.replaceChildren(...rows);
  tip.hidden = false;
  tip.style.left = tip.style.top = "0";
  const { width, height } = tip.getBoundingClientRect();
  const page = document.documentElement;
  tip.style.left = `${Math.max(4, x + 18 + width > page.clientWidth ? x - 14 - width : x + 14)}px`;
  tip.style.top = `${Math.max(4, y + 20 + height > innerHeight ? y - 12 - height : y + 16)}px`;
}

function hideTip() {
  tip.hidden = true;
}

document.addEventListener("pointerover", (event) => {
  const owner = event.target.closest("[data-tip]");
  if (owner) showTip(owner.dataset.tip.split("\n"), event.clientX, event.clientY);
  else hideTip();
});
