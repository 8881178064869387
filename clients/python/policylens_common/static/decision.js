// Draws a decision: the frame with its marks, and the votes. display.py gives the data.
const find = (selector, within = document) => within.querySelector(selector);
const signed = (number, text) => (number < 0 ? "−" : "+") + text;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The score as the agent saw it, and then what its action made of it.
const scoreText = ({ score, reward }) => [score, ...(reward ? [score + reward] : [])].map((one) => one.toLocaleString("en")).join(" → ");

function swatch(colour) {
  const made = element("i", { className: "swatch" });
  made.style.background = colour;
  return made;
}

// Draws `picture`, dimmed except for `marks`. Patches at the `hidden` places are crossed out.
function drawScreen(canvas, screen, picture, marks, hidden = []) {
  const scale = Math.ceil(1000 / Math.max(screen.width, screen.height));
  const side = scale * screen.side;
  const corner = (place) => [side * (place % screen.columns), side * Math.floor(place / screen.columns)];
  [canvas.width, canvas.height] = [scale * screen.width, scale * screen.height];
  const pen = canvas.getContext("2d");
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
  if (!marks) return;

  pen.rect(0, 0, canvas.width, canvas.height);
  for (const [place] of marks) pen.rect(...corner(place), side, side);
  pen.fillStyle = "#0000004d";
  pen.fill("evenodd");

  // Neighbours of one concept share an outline.
  const conceptAt = new Map(marks.map(([place, concept]) => [String(corner(place)), concept]));
  const line = 4;
  for (const [place, concept] of marks) {
    const [x, y] = corner(place);
    const open = (dx, dy) => conceptAt.get(String([x + dx * side, y + dy * side])) !== concept;
    pen.fillStyle = screen.key[concept][1];
    if (open(0, -1)) pen.fillRect(x, y, side, line);
    if (open(0, 1)) pen.fillRect(x, y + side - line, side, line);
    if (open(-1, 0)) pen.fillRect(x, y, line, side);
    if (open(1, 0)) pen.fillRect(x + side - line, y, line, side);
  }

  pen.beginPath();
  for (const [x, y] of hidden.map(corner)) {
    pen.fillStyle = "#141922e6";
    pen.fillRect(x, y, side, side);
    pen.moveTo(x, y), pen.lineTo(x + side, y + side), pen.moveTo(x + side, y), pen.lineTo(x, y + side);
  }
  Object.assign(pen, { strokeStyle: "#ffffffb3", lineWidth: 3 }).stroke();
}

function conceptRows(screen, { margins, decimals }) {
  return [...screen.key, ["Bias", "var(--edge)"]].map(([name, colour], index) => (
    { name, colour, margin: margins[index], size: Math.abs(margins[index]).toFixed(margins[index] ? decimals : 1) }
  ));
}

// A bar is full at `reach`, or at the largest margin if that is more.
function drawVotes(table, rows, sides, reach) {
  const full = Math.max(reach, ...rows.map((row) => Math.abs(row.margin))) || 1;
  const bar = (className, share, colour) => {
    const made = element("span", { className: "bar" });
    Object.assign(made.style, { width: `${100 * Math.max(share, 0)}%`, background: colour ?? "" });
    return element("td", { className }, made);
  };
  const head = (className, text) => element("th", { className, colSpan: 2, title: text }, text);
  table.replaceChildren(
    element("colgroup", {}, ...["", "half", "half", "margin"].map((className) => element("col", { className }))),
    element("thead", {}, element("tr", {}, head("against", sides[0]), head("for", sides[1]))),
    element("tbody", {}, ...rows.map(({ name, colour, value, margin, size }) => element("tr", {},
      element("td", { title: name }, colour ? swatch(colour) : "", name, element("small", {}, value ?? "")),
      bar("against", -margin / full, colour),
      bar("for", margin / full, colour),
      element("td", { className: "margin" }, Number(size) ? signed(margin, size) : size),
    ))),
  );
}

// The action is a heading, so the sentence goes on from it.
function drawSentence(within, action, sentence) {
  const headed = action && sentence.startsWith(`${action} `);
  find(".action", within).textContent = headed ? action : "";
  find(".sentence", within).textContent = headed ? sentence.slice(action.length + 1) : sentence;
}

// Wires the player's buttons and keys. The keys work wherever the focus is, except in a field.
function wireControls(move, toggle) {
  find("#back").onclick = () => move(-1);
  find("#forward").onclick = () => move(1);
  find("#play").onclick = toggle;
  document.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.defaultPrevented) return;
    if (event.target.matches("select, textarea, input:not([type])")) return;
    const steps = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const presses = event.target.matches("button, summary, [type=checkbox]");
    if (steps) move(event.shiftKey ? 10 * steps : steps);
    else if (event.key === " " && !presses) toggle();
    else return;
    event.preventDefault();
  });
}
