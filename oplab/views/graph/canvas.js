// Shows Graphviz's SVG with pan and zoom. Marks are classes and badges, so that changing them needs no new layout.

const SVG = "http://www.w3.org/2000/svg";
const NATURAL = 1.2; // pixels to a point
const LEGIBLE = 0.95;
const BARELY_LEGIBLE = 0.75;
const BADGE_ROOM = 24;
const TALLEST = 720; // pixels, for a folded model that then shows whole
const MARGIN = 14;
const DRAG_FROM = 4;
const PAN_STEP = 60;
const MARKED = "g.node, g.cluster";

function render({ model, el }) {
  el.classList.add("oplab-canvas");
  el.innerHTML = `
    <div class="oplab-viewport" tabindex="0" role="application"
      aria-label="Graph. Up and down choose a node, Enter folds or unfolds, shift with the arrows pans, plus and minus zoom, 0 fits."></div>
    <div class="oplab-extent"></div>
    <div class="oplab-zoom">
      <button aria-label="Zoom in" title="Zoom in (+, or Ctrl and the wheel)">+</button>
      <button aria-label="Zoom out" title="Zoom out (-)">−</button>
      <button aria-label="Fit" title="Show all of it (0)">Fit</button>
    </div>`;
  const viewport = el.firstElementChild;
  const view = { x: 0, y: 0, scale: NATURAL };
  let svg = null;
  let size = null;
  let showsWhole = false;
  let moved = false; // by the user, after which resizing leaves the view alone

  const element = (id) => svg?.querySelector(`[data-id="${CSS.escape(id)}"]`);

  function place(x, y, scale = view.scale) {
    Object.assign(view, { x, y, scale });
    svg?.style.setProperty("transform", `translate(${x}px, ${y}px) scale(${scale})`);
  }

  function fit(least = 0) {
    if (!svg) return;
    const [width, height] = [viewport.clientWidth, viewport.clientHeight];
    const whole = Math.min((width - 2 * MARGIN) / size.width, (height - 2 * MARGIN) / size.height);
    const scale = Math.min(NATURAL, Math.max(least, whole));
    place((width - size.width * scale) / 2, Math.max(MARGIN, (height - size.height * scale) / 2), scale);
  }

  function reveal(id, alwaysAcross = false) {
    const target = element(id);
    if (!target) return;
    const [box, frame] = [target.getBoundingClientRect(), viewport.getBoundingClientRect()];
    const centred = (offset, start, length, from, room, whole, always) => {
      const isInSight = start >= from + MARGIN && start + length <= from + room - MARGIN;
      if (isInSight && !(always && whole * view.scale > room)) return offset;
      const wanted = offset + from + room / 2 - start - length / 2;
      return Math.min(MARGIN, Math.max(room - MARGIN - whole * view.scale, wanted));
    };
    place(
      centred(view.x, box.left, box.width, frame.left, frame.width, size.width, alwaysAcross),
      centred(view.y, box.top, box.height, frame.top, frame.height, size.height),
    );
  }

  function reset() {
    if (!viewport.clientWidth) return;
    mark();
    if (moved || !svg) return;
    const across = (viewport.clientWidth - 2 * MARGIN) / size.width;
    fit(across < BARELY_LEGIBLE ? LEGIBLE : Math.min(showsWhole ? BARELY_LEGIBLE : LEGIBLE, across));
    reveal(model.get("focused") || "node-0", true);
  }

  function zoom(factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
    const scale = Math.min(5, Math.max(0.05, view.scale * factor));
    moved = true;
    place(x - ((x - view.x) * scale) / view.scale, y - ((y - view.y) * scale) / view.scale, scale);
  }

  function pan(right, down) {
    moved = true;
    place(view.x + right, view.y + down);
  }

  function draw() {
    viewport.innerHTML = model.get("svg");
    svg = viewport.querySelector("svg");
    if (!svg) return;
    svg.classList.add("oplab-drawing");
    svg.querySelector("g.graph > polygon")?.remove(); // Graphviz's white page
    svg.viewBox.baseVal.x -= BADGE_ROOM / 2;
    svg.viewBox.baseVal.width += 1.5 * BADGE_ROOM;
    size = { width: svg.viewBox.baseVal.width, height: svg.viewBox.baseVal.height };
    svg.setAttribute("width", `${size.width}pt`);
    Object.assign(svg.style, { width: `${size.width}px`, height: `${size.height}px` });
    el.style.setProperty("--oplab-drawing-height", `${size.height * NATURAL + 2 * MARGIN}px`);
    showsWhole = Boolean(svg.querySelector("g.folded")) && size.height * BARELY_LEGIBLE + 2 * MARGIN <= TALLEST;
    el.style.setProperty("--oplab-tallest", showsWhole ? `${TALLEST}px` : null);
    svg.querySelectorAll("title").forEach((title) => title.remove());
    svg.querySelector("g.graph").append(...svg.querySelectorAll("g.node")); // so that no edge crosses a badge
    for (const group of svg.querySelectorAll("[id]")) {
      // Ids would clash with those of other drawings on the page.
      Object.assign(group.dataset, { id: group.id, base: group.getAttribute("class") });
      group.removeAttribute("id");
    }
    moved = false;
    reset();
  }

  function mark() {
    if (!svg) return;
    const [marks, badges] = [model.get("marks"), model.get("badges")];
    svg.querySelectorAll(".badge").forEach((badge) => badge.remove());
    for (const group of svg.querySelectorAll(MARKED)) {
      const { id, base } = group.dataset;
      group.setAttribute("class", `${base} ${marks[id] ?? ""}`);
      if (badges[id]) addBadge(group, badges[id]);
    }
  }

  function addBadge(group, words) {
    const shape = group.getBBox();
    const badge = group.appendChild(document.createElementNS(SVG, "g"));
    const [pill, text] = ["rect", "text"].map((tag) => badge.appendChild(document.createElementNS(SVG, tag)));
    badge.classList.add("badge");
    text.textContent = words;
    const width = text.getComputedTextLength() + 8;
    badge.setAttribute("transform", `translate(${shape.x + shape.width - Math.min(width - 6, 14)}, ${shape.y - 1})`);
    for (const [name, value] of Object.entries({ y: -6, width, height: 12, rx: 6 })) pill.setAttribute(name, value);
    for (const [name, value] of Object.entries({ x: 4, y: 3 })) text.setAttribute(name, value);
  }

  // The first click of two may move the drawing, so the second need not land on the same element.
  let lastClicked = [];
  viewport.addEventListener("dblclick", () => lastClicked[0] && model.send({ toggled: lastClicked[0] }));

  viewport.addEventListener("pointerdown", (start) => {
    if (start.button) return;
    const clicked = start.target.closest(MARKED);
    lastClicked = [lastClicked[1], clicked?.dataset.id];
    const from = { ...view };
    let dragging = false;
    viewport.setPointerCapture(start.pointerId);
    viewport.onpointermove = (now) => {
      const [right, down] = [now.clientX - start.clientX, now.clientY - start.clientY];
      dragging ||= Math.hypot(right, down) > DRAG_FROM;
      if (dragging) pan(from.x + right - view.x, from.y + down - view.y);
    };
    viewport.onlostpointercapture = () => {
      viewport.onpointermove = null;
      if (!dragging && clicked) model.send({ clicked: clicked.dataset.id });
    };
  });

  viewport.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // The plain wheel scrolls the notebook.
      event.preventDefault();
      const frame = viewport.getBoundingClientRect();
      const turn = Math.max(-30, Math.min(30, event.deltaY));
      zoom(Math.exp(-turn / 150), event.clientX - frame.left, event.clientY - frame.top);
    },
    { passive: false },
  );

  const [zoomIn, zoomOut, showAll] = [() => zoom(1.25), () => zoom(0.8), () => ((moved = true), fit())];
  el.querySelectorAll("button").forEach((button, at) => (button.onclick = [zoomIn, zoomOut, showAll][at]));

  viewport.addEventListener("keydown", (event) => {
    const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const toggle = !event.shiftKey && (() => model.get("focused") && model.send({ toggled: model.get("focused") }));
    const action = { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: showAll, Enter: toggle }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(arrow || action)) return;
    event.preventDefault();
    event.stopPropagation();
    if (action) action();
    else if (event.shiftKey) pan(-arrow[0] * PAN_STEP, -arrow[1] * PAN_STEP);
    else model.send({ moved: arrow[0] + arrow[1] });
  });

  // The file gets the marks and badges too. With no theme around it, its colours are the light ones.
  function download({ filename, stylesheet }) {
    if (!svg) return;
    const copy = svg.cloneNode(true);
    copy.setAttribute("style", "background: white");
    copy.appendChild(document.createElementNS(SVG, "style")).textContent = stylesheet;
    const url = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" }));
    Object.assign(document.createElement("a"), { href: url, download: filename }).click();
    URL.revokeObjectURL(url);
  }

  model.on("msg:custom", (message) => (message.reveal ? reveal(model.get("focused")) : download(message)));
  const caption = () => (el.querySelector(".oplab-extent").textContent = model.get("caption"));
  model.on("change:caption", caption);
  model.on("change:svg", draw);
  model.on("change:marks", mark);
  model.on("change:badges", mark);
  model.on("change:focused", () => reveal(model.get("focused")));

  const observer = new ResizeObserver(reset);
  observer.observe(viewport);
  caption();
  draw();
  return () => observer.disconnect();
}

export default { render };
