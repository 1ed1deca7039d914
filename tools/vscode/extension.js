// Starts `shapegrad lsp` for Python files and notebooks. The server does everything else.

const fs = require("fs");
const path = require("path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

function command() {
  const root = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? "";
  const chosen = vscode.workspace.getConfiguration("shapegrad").get("command");
  if (chosen) return path.basename(chosen) === chosen ? chosen : path.resolve(root, chosen);
  const script = process.platform === "win32" ? "Scripts/shapegrad.exe" : "bin/shapegrad";
  const own = path.join(root, ".venv", script);
  return root && fs.existsSync(own) ? own : "shapegrad";
}

async function start() {
  const documentSelector = [
    { scheme: "file", language: "python" },
    { scheme: "untitled", language: "python" },
    { notebook: "*", language: "python" },
  ];
  client = new LanguageClient("shapegrad", { command: command(), args: ["lsp"] }, { documentSelector });
  await client.start().catch(() => {
    const fix = "install shapegrad with its extra `editor`, and set shapegrad.command to its path";
    vscode.window.showErrorMessage(`Cannot start "${command()} lsp": ${fix}.`);
  });
}

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);

exports.activate = (context) => {
  const restart = async (change) => {
    if (!change.affectsConfiguration("shapegrad")) return;
    await exports.deactivate();
    await start();
  };
  context.subscriptions.push(vscode.workspace.onDidChangeConfiguration(restart));
  return start();
};
