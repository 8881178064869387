const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const slider = find("#step");

function addCell(row, className, content) {
  Object.assign(row.insertCell(), { className }).append(content);
}

function bar(share) {
  const element = document.createElement("i");
  element.style.width = `${100 * Math.max(share, 0)}%`;
  return element;
}

function show(wanted) {
  slider.value = wanted; // which keeps it in range
  const { node, sentences, sides, rows, remarks, reward } = data.steps[slider.valueAsNumber];
  find("#count").textContent = `row ${data.firstRow + slider.valueAsNumber}`;
  find("#sentence").textContent = sentences.join("\n");
  [find("th.against").textContent, find("th.for").textContent] = sides;
  find("#remarks").textContent = remarks;
  find("#node").textContent = `Reward ${reward}. In the graph, this is node ${node}: ${data.labels[node]}`;
  const body = find("tbody");
  const largest = Math.max(...rows.map(([, , margin]) => Math.abs(margin))) || 1;
  body.replaceChildren();
  for (const [name, value, margin] of rows) {
    const row = body.insertRow();
    addCell(row, "", name);
    addCell(row, "number", value);
    addCell(row, "against", bar(-margin / largest));
    addCell(row, "for", bar(margin / largest));
    addCell(row, "number", (margin < 0 ? "−" : "+") + Math.abs(margin));
  }
  find("g[aria-current]")?.removeAttribute("aria-current");
  document.getElementById(`graph-node-${node}`)?.setAttribute("aria-current", "true");
}

slider.addEventListener("input", () => show(slider.valueAsNumber));
find("#back").addEventListener("click", () => show(slider.valueAsNumber - 1));
find("#forward").addEventListener("click", () => show(slider.valueAsNumber + 1));
document.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && event.target !== slider) show(slider.valueAsNumber + move);
});
show(data.opening);
