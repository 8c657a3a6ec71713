import { mkdirSync, mkdtempSync, realpathSync, writeFileSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const projectRoot = fileURLToPath(new URL('../..', import.meta.url))

/** Writes `{ 'a/b.txt': content }` under `folder`. What is not text or bytes is written as JSON. */
export function writeFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    const isRaw = typeof content === 'string' || ArrayBuffer.isView(content)
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), isRaw ? content : JSON.stringify(content))
  }
  return folder
}

/** A folder outside the checkout that holds `files` and is removed when the test ends. */
export function tempFolder(t, files = {}) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'ortserve-test-')))
  // A killed server's child process may write there for another moment.
  t.teardown(() => rm(folder, { recursive: true, force: true, maxRetries: 10 }))
  return writeFiles(folder, files)
}

/** Takes the indent of the first line that has text off every line, so that Python can sit in a test. */
export function dedent(text) {
  const [indent] = /^ *(?=[!-~])/m.exec(text) ?? ['']
  return text.replace(new RegExp(`^${indent}`, 'gm'), '')
}

/** The files of an unpacked archive `folder`, for `writeFiles`. */
export function modelFolder(
  folder,
  { name, version = '1.0', onnx, handler, python, yaml, files = {} },
) {
  const model = { modelName: name ?? folder.split('/').at(-1), modelVersion: version }
  const contents = { ...files }
  if (onnx) {
    model.serializedFile = 'model.onnx'
    contents['model.onnx'] = onnx
  }
  if (python) {
    model.handler = 'handler.py'
    contents['handler.py'] = dedent(python)
  } else if (handler?.includes(' ')) {
    model.handler = 'handler.mjs'
    contents['handler.mjs'] = handler
  } else if (handler) {
    model.handler = handler
  }
  if (yaml) {
    model.configFile = 'model-config.yaml'
    contents['model-config.yaml'] = yaml
  }
  contents['MAR-INF/MANIFEST.json'] = { runtime: 'python', model }
  return Object.fromEntries(Object.entries(contents).map(([k, v]) => [`${folder}/${k}`, v]))
}
