const pictures = JSON.parse(document.getElementById("pictures").textContent);
const slider = document.getElementById("size");
const sizes = [...document.querySelectorAll("section.size")];

const boxes = (size) => size.querySelectorAll(`.size${size.dataset.nodes}-node`);
const idOf = (box) => box.id.split("-").pop();

function showNode(size, id) {
  for (const box of boxes(size)) box.setAttribute("aria-pressed", idOf(box) === id);
  for (const article of size.querySelectorAll("article")) {
    article.hidden = article.dataset.node !== id;
  }
  for (const image of size.querySelectorAll("article:not([hidden]) img")) {
    image.src = `data:image/png;base64,${pictures[image.dataset.row]}`;
  }
}

function showSize() {
  const current = sizes[slider.value];
  for (const size of sizes) size.hidden = size !== current;
  for (const mark of document.querySelectorAll(".mark")) {
    mark.classList.toggle("current", mark.dataset.nodes === current.dataset.nodes);
  }
  document.getElementById("size-text").textContent = current.dataset.text;
  slider.setAttribute("aria-valuetext", current.dataset.text);
  showNode(current, "0");
}

for (const size of sizes) {
  for (const box of boxes(size)) {
    box.setAttribute("role", "button");
    box.setAttribute("tabindex", "0");
    box.addEventListener("click", () => showNode(size, idOf(box)));
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      showNode(size, idOf(box));
    });
  }
  for (const button of size.querySelectorAll("button[data-go]")) {
    button.addEventListener("click", () => showNode(size, button.dataset.go));
  }
}
slider.addEventListener("input", showSize);
showSize();
