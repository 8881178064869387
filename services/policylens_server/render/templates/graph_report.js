const [pictures, nodesByRow] = ["pictures", "nodes-by-row"].map((id) => JSON.parse(document.getElementById(id).textContent));
const [slider, aside] = [document.getElementById("size"), document.querySelector("aside")];
const sizes = [...document.querySelectorAll("figure.size")].map((figure) => (
  { figure, count: figure.dataset.nodes, boxes: wireNodes(figure, pick) }
));
let followed = null; // the row of a typical step of the node that was picked

function showNode(node) {
  const { count, boxes } = sizes[slider.value];
  boxes.forEach((box, other) => box.setAttribute("aria-pressed", other === node));
  aside.querySelector("article:not([hidden])")?.setAttribute("hidden", "");
  const article = aside.querySelector(`article[data-nodes="${count}"][data-node="${node}"]`);
  article.hidden = false;
  for (const image of article.querySelectorAll("img")) {
    image.onload = () => image.closest(".frames").classList.toggle("wide", image.naturalWidth > image.naturalHeight);
    image.src = `data:image/png;base64,${pictures[image.dataset.row]}`;
  }
  aside.scrollTop = 0;
  reveal(boxes[node]);
  return article;
}

function pick(node) {
  aside.classList.add("open");
  followed = showNode(node).dataset.row;
  // On a phone the details cover the lower half, so the box moves up out of their way.
  const box = sizes[slider.value].boxes[node].getBoundingClientRect();
  if (getComputedStyle(aside).position === "fixed") scrollBy(0, box.top - 60);
  else aside.scrollIntoView({ block: "nearest" });
}

function showSize() {
  const { figure, count } = sizes[slider.value];
  for (const size of sizes) size.figure.hidden = size.figure !== figure;
  for (const mark of document.querySelectorAll(".mark")) {
    mark.classList.toggle("current", mark.dataset.nodes === count);
  }
  document.getElementById("size-text").textContent = figure.dataset.text;
  slider.setAttribute("aria-valuetext", figure.dataset.text);
  showNode(nodesByRow[count]?.[followed] ?? 0);
}

aside.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.id === "close") aside.classList.remove("open");
  else if (button?.dataset.go) pick(Number(button.dataset.go));
  else for (const frame of button?.parentNode.children ?? []) frame.classList.toggle("large", frame === button);
});
slider.addEventListener("input", showSize);
showSize();
