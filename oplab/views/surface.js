// Shows HTML made in Python, and reports what the user does to any element that has a data-act attribute.
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

async function copy(button) {
  const code = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // The clipboard is closed to pages served over plain HTTP from another machine.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected: press Ctrl+C";
  }
}

// Else Enter on a button would edit the cell, and D twice delete it. Shift+Enter, Ctrl+S and Escape stay the notebook's.
// JupyterLab heeds the attribute only on the element that has the focus.
function keepPlainKeys({ target, key, shiftKey, ctrlKey, metaKey, altKey }) {
  if (!target.closest?.(".oplab-root")) return;
  const isNotebooks = ctrlKey || metaKey || altKey || key === "Escape" || (shiftKey && key === "Enter");
  target.toggleAttribute("data-lm-suppress-shortcuts", !isNotebooks);
}

function render({ model, el }) {
  el.classList.add("oplab-root", "oplab-surface");
  addEventListener("keydown", keepPlainKeys, true);

  const draw = () => {
    const key = el.contains(document.activeElement) && document.activeElement.dataset.key;
    el.innerHTML = model.get("html");
    if (key) el.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  };
  draw();
  model.on("change:html", () => {
    draw();
    el.querySelector('[data-copy="now"]')?.click();
  });

  el.addEventListener("click", (event) => {
    if (event.target.matches("[data-copy]")) return copy(event.target);
    const target = event.target.closest("[data-act]");
    if (!target || event.target.matches("input")) return;
    const box = target.getBoundingClientRect();
    const x = (event.clientX - box.left) / box.width;
    const y = (event.clientY - box.top) / box.height;
    model.send({ ...target.dataset, x, y });
  });
  const sendValue = ({ target }) => target.dataset.act && model.send({ ...target.dataset, value: target.value });
  el.addEventListener("change", sendValue);
  el.addEventListener("keydown", (event) => {
    // Chromium reports no change when Enter is pressed in a number box.
    if (event.key === "Enter" && event.target.matches("input")) return sendValue(event);
    const { dataset } = event.target;
    if (!dataset.arrows || !(event.key in ARROWS)) return;
    event.preventDefault();
    event.stopPropagation();
    const [down, right] = ARROWS[event.key];
    model.send({ ...dataset, act: dataset.arrows, down, right });
  });
}

export default { render };
