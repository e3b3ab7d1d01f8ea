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

const EDITING = /^([acvxyz]|Arrow.*|Home|End|Backspace|Delete)$/i;

// Else Enter on a button would edit the cell, and D twice delete it. Shift+Enter, Ctrl+S and Escape stay the notebook's.
// JupyterLab heeds the attribute only on the element that has the focus.
function shareKeys(event) {
  const { target, key, shiftKey, ctrlKey, metaKey, altKey } = event;
  if (!target.closest?.(".oplab-root")) return;
  const editsText = target.matches("input, textarea") && EDITING.test(key);
  const isNotebooks = !editsText && (ctrlKey || metaKey || altKey || key === "Escape" || (shiftKey && key === "Enter"));
  target.toggleAttribute("data-lm-suppress-shortcuts", !isNotebooks);
  // The text boxes of ipywidgets stop every key on its way up to JupyterLab.
  if (isNotebooks) event.stopPropagation = () => {};
}

function render({ model, el }) {
  el.classList.add("oplab-root", "oplab-surface");
  addEventListener("keydown", shareKeys, true);
  const sendValue = ({ target }, enter = false) =>
    target.dataset.act && model.send({ ...target.dataset, value: target.value, enter });

  const draw = () => {
    const key = el.contains(document.activeElement) && document.activeElement.dataset.key;
    el.innerHTML = model.get("html");
    const focused = key && el.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (focused) focused.focus({ preventScroll: true });
    if (focused && focused.type === "text") focused.setSelectionRange(focused.value.length, focused.value.length);
  };
  draw();
  // After a reload a box has lost what was typed into it, which Python must not go on using.
  el.querySelectorAll('[data-act="type"]').forEach((target) => sendValue({ target }));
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
  el.addEventListener("input", (event) => event.target.dataset.act === "type" && sendValue(event));
  el.addEventListener("change", (event) => event.target.dataset.act !== "type" && sendValue(event));
  el.addEventListener("keydown", (event) => {
    // Chromium reports no change when Enter is pressed in a number box.
    const isPlainEnter = event.key === "Enter" && !(event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing);
    if (isPlainEnter && event.target.matches("input")) return sendValue(event, true);
    const { dataset } = event.target;
    if (!dataset.arrows || !(event.key in ARROWS)) return;
    event.preventDefault();
    event.stopPropagation();
    const [down, right] = ARROWS[event.key];
    model.send({ ...dataset, act: dataset.arrows, down, right });
  });
}

export default { render };
