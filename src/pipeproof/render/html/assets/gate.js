// Narrows the list of claims.

const claims = [...document.querySelectorAll(".claim")];
const [find, onlyFailing, openAll] = ["find-claim", "only-failing", "open-all"].map((id) =>
  document.getElementById(id),
);

function narrow() {
  const words = find.value.toLowerCase().split(/\s+/);
  for (const claim of claims) {
    const spec = claim.parentElement.querySelector("h2");
    const text = `${spec.textContent} ${claim.querySelector("summary").textContent}`.toLowerCase();
    const passes = claim.dataset.verdict === "ok";
    claim.hidden = (onlyFailing.checked && passes) || !words.every((word) => text.includes(word));
  }
  for (const spec of document.querySelectorAll(".spec")) {
    spec.hidden = !spec.querySelector(".claim:not([hidden])");
  }
  const shown = claims.filter((claim) => !claim.hidden).length;
  document.getElementById("claims-shown").textContent = `Showing ${shown} of ${claims.length}.`;
}

function toggleAll() {
  const opens = openAll.textContent === "Open all";
  for (const claim of claims) claim.open = opens;
  openAll.textContent = opens ? "Close all" : "Open all";
}

if (claims.length) {
  find.addEventListener("input", narrow);
  onlyFailing.addEventListener("change", narrow);
  openAll.addEventListener("click", toggleAll);
}
