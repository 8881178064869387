// Plays a game a step at a time, and asks what the agent would do without some of its objects.
const settings = find(".watch").dataset;
const layout = JSON.parse(settings.screen);
const canvas = find(".screen canvas");
let [game, step, picture] = [null, null, null];
let [playing, hidden, reach] = [false, new Set(), 0];
let queue = Promise.resolve();

// One call at a time, so that answers cannot cross.
function inTurn(call) {
  queue = queue.then(call).catch(({ message }) => {
    setPlaying(false);
    Object.assign(find("#problem"), { hidden: false, textContent: message });
  });
  return queue;
}

function drawDecision(within, { action, sentence, margins, decimals, sides, chances, warnings }) {
  drawSentence(within, action, sentence);
  drawVotes(find(".votes", within), conceptRows(layout, { margins, decimals }), sides, reach);
  find(".bars", within).replaceChildren(...chances.map(([name, chance]) => {
    const fill = element("span", { className: "fill" });
    fill.style.width = `${100 * chance}%`;
    return element("li", {}, fill, element("span", {}, name), element("b", {}, `${Math.round(100 * chance)}%`));
  }));
  find(".notes", within).replaceChildren(...warnings.map((warning) => element("li", {}, warning)));
}

function objectButton({ concept, places }, index) {
  const columns = places.map((place) => place % layout.columns);
  const rows = places.map((place) => Math.floor(place / layout.columns));
  const span = (cells, whole) => [Math.min(...cells), Math.max(...cells) + 1].map((edge) => Math.min(100, (100 * edge * layout.side) / whole));
  const [[left, right], [top, bottom]] = [span(columns, layout.width), span(rows, layout.height)];
  const button = element("button", { title: `Hide this ${concept}`, onclick: () => toggleHidden([index]) });
  button.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
  button.style.zIndex = Math.max(1, 1000 - places.length); // a small one is never under a large one
  return button;
}

const objectsOf = (concept) => [...step.objects.keys()].filter((index) => step.objects[index].concept === concept);

const chips = layout.key.map(([concept, colour]) => (
  element("button", { className: "chip", value: concept, onclick: () => toggleHidden(objectsOf(concept)) }, swatch(colour), `Hide ${concept}`)
));
find("#concepts").append(...chips);

function enableChips() {
  for (const chip of chips) chip.disabled = !step || !(playing || objectsOf(chip.value).length);
}

// Without an answer, the step as it was played.
function draw(answer) {
  drawScreen(canvas, layout, picture, step.marks, answer?.hidden);
  find("#answer").hidden = !answer;
  find("#hint").hidden = Boolean(answer);
  find("#verdict").replaceChildren(...(answer ? verdict(answer) : []));
  if (answer) drawDecision(find("#answer"), answer);
  [...find("#objects").children].forEach((button, index) => (button.ariaPressed = hidden.has(index)));
  for (const chip of chips) {
    const own = objectsOf(chip.value);
    chip.ariaPressed = own.length > 0 && own.every((index) => hidden.has(index));
  }
}

function verdict({ before, after }) {
  const names = [...new Set([...hidden].map((index) => step.objects[index].concept))].map((concept) => {
    const [all, gone] = [objectsOf(concept), objectsOf(concept).filter((index) => hidden.has(index))];
    return gone.length === all.length ? `the ${concept}` : `${gone.length} of the ${all.length} ${concept} objects`;
  });
  const opening = `Without ${new Intl.ListFormat("en").format(names)}, its first choice would `;
  const choice = element("b", {}, after);
  return before === after ? [opening, "still be ", choice, "."] : [opening, "be ", choice, `, not ${before}.`];
}

function toggleHidden(objects) {
  setPlaying(false);
  inTurn(async () => {
    const showing = objects.every((index) => hidden.has(index));
    for (const index of objects) hidden[showing ? "delete" : "add"](index);
    const body = new URLSearchParams([...hidden].map((index) => ["object", index]));
    draw(hidden.size ? await post(`${game}/${step.number}/what-if`, body) : null);
  });
}

// A step that arrives after a pause is not `wanted`: the one in view must stay.
async function load(number, wanted = () => true) {
  const next = await post(`${game}/${number}`);
  const image = element("img", { src: next.frame });
  await image.decode();
  if (!wanted()) return;
  [step, picture, hidden] = [next, image, new Set()];
  reach = Math.max(0.995 * reach, ...step.margins.map(Math.abs)); // so that bars keep one scale
  drawDecision(find("#actual"), step);
  find("#objects").replaceChildren(...step.objects.map(objectButton));
  find("#count").textContent = `${step.last ? "game over" : `step ${number.toLocaleString("en")}`} · score ${scoreText(step)}`;
  enableChips();
  draw(null);
}

async function move(steps) {
  if (steps < 0) return load(Math.max(step.earliest, step.number + steps));
  for (let left = steps; left && !step.last; left -= 1) await load(step.number + 1);
}

function setPlaying(wanted) {
  playing = wanted;
  find("#play").textContent = playing ? "Pause" : "Play";
  enableChips();
}

async function tick() {
  const began = performance.now();
  if (playing && step) await inTurn(() => playing && (step.last ? setPlaying(false) : load(step.number + 1, () => playing)));
  setTimeout(tick, began + 1000 / (settings.rate * find("#speed").value) - performance.now());
}

function newGame() {
  inTurn(async () => {
    find("#problem").hidden = true;
    if (game) await post(`${game}/end`);
    ({ game } = await post("/games", new FormData(find("#new"))));
    await load(0);
    setPlaying(true);
  });
}

wireControls((steps) => {
  setPlaying(false);
  if (step) inTurn(() => move(steps));
}, () => setPlaying(!playing));
// Pressing pauses, so that an object's button is still there when the press ends as a click.
find(".screen").addEventListener("pointerdown", () => setPlaying(false));
find("#new").addEventListener("submit", (event) => {
  event.preventDefault();
  newGame();
});
addEventListener("pagehide", () => game && navigator.sendBeacon(`${game}/end`));
newGame();
tick();
