import { copyFile, mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { encodeModel, integers } from '../../src/artifacts/onnx/encode.js'
import { batchSize, isLight, type ModelName, models, queueSize, stride } from './targets.js'

const handlerFile = 'handler.mjs'
const brokenVersion = 4
/** A version of `weighted` whose load fails. */
export const brokenEntry = `weighted-${brokenVersion}`

export async function writeBrokenModel(store: string): Promise<void> {
  await writeModel(store, 'weighted', brokenVersion, handlerFile)
  const handler =
    'export default { initialize() { throw new Error("broken on purpose") }, handle() {} }'
  await writeFile(join(store, brokenEntry, handlerFile), handler)
}

/** Writes one version of a model, and gives its name in the store. */
export async function writeModel(
  store: string,
  name: ModelName,
  version: number,
  handler = isLight(name) ? 'tensor' : handlerFile,
): Promise<string> {
  const entry = `${name}-${version}`
  const folder = join(store, entry)
  await mkdir(join(folder, 'MAR-INF'), { recursive: true })
  const model = {
    modelName: name,
    modelVersion: String(version),
    serializedFile: 'model.onnx',
    handler,
    configFile: 'model-config.yaml',
  }
  const config = {
    ...models[name],
    minWorkers: 1,
    batchSize,
    maxBatchDelay: 0,
    jobQueueSize: queueSize,
  }
  await Promise.all([
    writeFile(join(folder, 'MAR-INF/MANIFEST.json'), JSON.stringify({ model })),
    writeFile(join(folder, model.configFile), JSON.stringify(config)),
    writeFile(join(folder, model.serializedFile), encodeVersion(version)),
    handler === handlerFile &&
      copyFile(new URL('./handler.js', import.meta.url), join(folder, handler)),
  ])
  return entry
}

/** The division is there to be crashed. */
function encodeVersion(version: number): Uint8Array {
  return encodeModel({
    inputs: [
      ['x', 'int64', ['batch', 1]],
      ['by', 'int64', ['batch', 1]],
    ],
    outputs: [['y', 'int64', ['batch', 1]]],
    nodes: [
      ['Div', ['x', 'by'], ['id']],
      ['Mul', ['id', 'stride'], ['shifted']],
      ['Add', ['shifted', 'version'], ['y']],
    ],
    weights: { stride: integers([1], [stride]), version: integers([1], [version]) },
  })
}

const spec = `
models:
  retry-attempts: 3
  timeout-ms: 120000
  left: {model: hosted}
  right: {model: light}
dag:
  split: [left, encode, merge]
  encode: [right]
  left: [merge]
  right: [merge]
`

/** Writes one version of the workflow, and gives its name in the store. */
export async function writeWorkflow(store: string, version: number): Promise<string> {
  const entry = `flow-${version}`
  const handler = `
export const split = ({ body }) => body
export const encode = ({ body }) => ({ inputs: { x: [[body.id]], by: [[1]] } })
export const merge = ({ fields: { split, left, right } }) =>
  ({ ...left, light: right.outputs.y[0][0], flow: split.id * ${stride} + ${version}, nonce: Math.random() })
`
  await mkdir(join(store, entry), { recursive: true })
  await writeFile(join(store, entry, 'workflow.yaml'), spec)
  await writeFile(join(store, entry, handlerFile), handler)
  return entry
}
