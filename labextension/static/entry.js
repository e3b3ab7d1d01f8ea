// oplab's extension of JupyterLab. It is not built: this file is the module federation container that a build would make.
(() => {
  const WIDGET = "application/vnd.jupyter.widget-view+json";
  const OPENER = "oplab notebook";
  let shared;

  // JupyterLab's own copy of one of its packages.
  const load = async (name) => (await Object.values(shared[name])[0].get())();

  // A saved file opens in a notebook beside it. Only the file's name goes into that, and the browser never reads the file.

  async function openInNotebook(app, path) {
    const { PathExt } = await load("@jupyterlab/coreutils");
    const { contents } = app.serviceManager;
    const source = `import oplab\n\nsaved = oplab.load(${JSON.stringify(PathExt.basename(contents.localPath(path)))})\nsaved`;
    const notebookPath = `${path}.ipynb`;
    await contents.get(notebookPath, { content: false }).catch((error) => {
      if (error.response?.status !== 404) throw error;
      return contents.save(notebookPath, { type: "notebook", format: "json", content: notebookOf(source) });
    });
    const panel = await app.commands.execute("docmanager:open", { path: notebookPath, factory: "Notebook" });
    await panel.context.ready;
    await panel.sessionContext.ready;
    // A notebook that was there may be anyone's, so a cell runs only if it is the one that would have been written.
    const cell = panel.content.widgets.find((each) => each.model.type === "code");
    if (cell?.model.sharedModel.getSource() !== source || cell.node.querySelector(".oplab-panel")) return;
    const { NotebookActions } = await load("@jupyterlab/notebook");
    await NotebookActions.runCells(panel.content, [cell], panel.sessionContext);
  }

  function notebookOf(source) {
    const code = (id, source) => ({ id, cell_type: "code", source, metadata: {}, outputs: [], execution_count: null });
    const kernelspec = { name: "python3", display_name: "Python 3", language: "python" };
    const cells = [code("open", source), code("yours", "# The file holds no code. To run it again, define or import yours here.\n")];
    return { cells, metadata: { kernelspec }, nbformat: 4, nbformat_minor: 5 };
  }

  async function addFileType(app) {
    const { ABCWidgetFactory, Base64ModelFactory, DocumentWidget } = await load("@jupyterlab/docregistry");
    const { showErrorMessage } = await load("@jupyterlab/apputils");
    const { Widget } = await load("@lumino/widgets");

    class Unread extends Base64ModelFactory {
      get name() { return "oplab"; }
      get fileFormat() { return null; }
    }
    // A factory has to give a tab. It goes at once, before JupyterLab makes a checkpoint of the file.
    class Opener extends ABCWidgetFactory {
      createNewWidget(context) {
        const { path } = context;
        const tab = new DocumentWidget({ content: new Widget(), context });
        queueMicrotask(() => {
          tab.dispose();
          context.dispose();
          openInNotebook(app, path).catch((error) =>
            showErrorMessage(`Could not open ${path}`, `It opens in ${path}.ipynb, but: ${error.message}. In any other notebook, call oplab.load on it.`));
        });
        return tab;
      }
    }
    const { docRegistry } = app;
    docRegistry.addFileType({ name: "oplab", displayName: "oplab file", extensions: [".oplab"], mimeTypes: ["application/octet-stream"], fileFormat: "base64" });
    docRegistry.addModelFactory(new Unread());
    docRegistry.addWidgetFactory(new Opener({ name: OPENER, modelName: "oplab", fileTypes: ["oplab"], defaultFor: ["oplab"], readOnly: true }));
  }

  // An output holds both the widget and a static copy, but ipywidgets does not fall back on that.

  async function showStaticCopy(panel, node, output) {
    const renderer = panel.content.rendermime.createRenderer("text/html");
    const remark = document.createElement("div");
    remark.className = "oplab-root oplab-faint oplab-static";
    remark.textContent = "A static copy: the kernel that made this widget is gone. Run the cell again to use it.";
    node.replaceChildren(remark, renderer.node); // ipywidgets empties the node, should it find the widget after all.
    node.style.display = "block";
    renderer.node.style.boxSizing = "border-box";
    await renderer.renderModel(output); // which sanitises what the user has not trusted
  }

  function replaceLostWidgets(panel) {
    const hasNoKernel = panel.context.isReady && panel.sessionContext.hasNoKernel;
    for (const { outputArea } of panel.content.widgets) {
      outputArea?.widgets.forEach((item, at) => {
        const node = item.node.querySelector(".jp-OutputArea-output");
        // ipywidgets leaves bare text, and adds this class once it has given up.
        if (!node || node.childElementCount || !(hasNoKernel || node.classList.contains("jupyter-widgets"))) return;
        const output = outputArea.model.get(at);
        if (output?.data[WIDGET] && output.data["text/html"]?.includes('class="oplab-root"')) showStaticCopy(panel, node, output);
      });
    }
  }

  async function addStaticCopies(app) {
    const { DisposableDelegate } = await load("@lumino/disposable");
    app.docRegistry.addWidgetExtension("Notebook", {
      createNew(panel) {
        let timer;
        const observer = new MutationObserver(() => {
          timer ??= setTimeout(() => {
            timer = undefined;
            if (!panel.isDisposed) replaceLostWidgets(panel);
          }, 250);
        });
        observer.observe(panel.node, { childList: true, subtree: true });
        return new DisposableDelegate(() => observer.disconnect());
      },
    });
  }

  const plugins = [
    { id: "oplab:files", description: "Opens a .oplab file in a notebook.", autoStart: true, activate: addFileType },
    { id: "oplab:static-copies", description: "Stands in for a lost widget.", autoStart: true, activate: addStaticCopies },
  ];
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB.oplab = {
    init: (scope) => void (shared = scope),
    get: async () => () => ({ __esModule: true, default: plugins }),
  };
})();
