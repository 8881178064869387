// Makes each node's box a button. Returns the boxes, by node.
function wireNodes(pane, pick) {
  const boxes = [];
  for (const box of pane.querySelectorAll("g[id*='-node-']")) {
    const node = Number(box.id.split("-").pop());
    boxes[node] = box;
    box.setAttribute("role", "button");
    box.setAttribute("tabindex", "0");
    box.addEventListener("click", () => pick(node));
    // Firefox scrolls to the wrong place for a part of an SVG.
    box.addEventListener("focus", () => box.matches(":focus-visible") && requestAnimationFrame(() => reveal(box)));
    box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      pick(node);
    });
  }
  return boxes;
}

// Scrolls the pane, and never the page, until the whole box is in it.
function reveal(box, behavior = "instant") {
  const pane = box.closest(".pane");
  const [inner, outer] = [box.getBoundingClientRect(), pane.getBoundingClientRect()];
  const shift = (low, high) => (
    inner[low] >= outer[low] && inner[high] <= outer[high] ? 0 : (inner[low] + inner[high] - outer[low] - outer[high]) / 2
  );
  pane.scrollBy({ left: shift("left", "right"), top: shift("top", "bottom"), behavior });
}
