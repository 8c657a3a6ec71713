import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { encodeModel, floats } from '../../dist/src/artifacts/onnx/encode.js'
import { createModelSources } from '../../dist/src/artifacts/sources/sources.js'
import { ServeError } from '../../dist/src/base/core/errors.js'
import { ScratchSpace } from '../../dist/src/base/system/scratch.js'
import { tempFolder } from './files.js'

const scale = floats([4], [2, 2, 2, 2])

/** y = 2x. With a `location`, its weights are `doublerData` in that file. */
export function doubler(location) {
  return encodeModel({
    inputs: [['x', 'float32', ['N', 4]]],
    outputs: [['y', 'float32', ['N', 4]]],
    nodes: [['Mul', ['x', 'scale'], ['y']]],
    weights: { scale: { ...scale, location } },
  })
}

export const doublerData = new Uint8Array(scale.data.buffer)

/** The files of an archive of `doubler`, whose manifest has `model`'s fields too. */
export function archiveFiles(model = {}) {
  const fields = { modelName: 'doubler', modelVersion: '2.0', serializedFile: 'net.onnx', ...model }
  return { 'MAR-INF/MANIFEST.json': { runtime: 'python', model: fields }, 'net.onnx': doubler() }
}

/**
 * Model sources in a new folder that holds `files`, with its `store` as the model store. A wait
 * between retries is over at once, and noted in `waits`.
 */
export function setUp(t, files = {}, settings = {}) {
  const root = tempFolder(t, { 'store/.keep': '', ...files })
  const logs = []
  const progress = []
  const waits = []
  function after(delayMs, callback) {
    waits.push(delayMs)
    setImmediate(callback)
    return () => {}
  }
  const log = (message) => logs.push(message)
  const sources = createModelSources({
    modelStore: join(root, 'store'),
    allowedUrls: [/^(file|https?|hf):\/\/.*$/i],
    scratch: new ScratchSpace(join(root, 'state')),
    logger: { debug: log, info: log, warn: log, error: log },
    clock: { after },
    onProgress: (report) => progress.push(report),
    ...settings,
    env: { HF_HOME: join(root, 'hf'), ...settings.env },
  })
  const unpacked = join(root, 'state/unpacked')
  return {
    root,
    logs,
    progress,
    waits,
    sources,
    open: (url, options) => sources.open(url, { namedBy: 'operator', ...options }),
    register: (url, options) => sources.open(url, { namedBy: 'api', ...options }),
    stored: () => readdirSync(join(root, 'store')).filter((name) => name !== '.keep'),
    scratchFolders: () =>
      existsSync(unpacked)
        ? readdirSync(unpacked).flatMap((server) => readdirSync(join(unpacked, server)))
        : [],
  }
}

/** The `ServeError` that `promise` must reject with, as plain data. */
export async function failureOf(promise) {
  try {
    await promise
  } catch (error) {
    if (!(error instanceof ServeError)) throw error
    return { code: error.code, message: error.message, detail: error.detail }
  }
  throw new Error('It did not fail')
}

const ownEnv = process.env

/** The SDK reads the process's own variables. They are these until the test ends. */
export function useAws(t, variables) {
  const others = Object.entries(ownEnv).filter(([name]) => !/^AWS_|_proxy$/i.test(name))
  process.env = {
    ...Object.fromEntries(others),
    HOME: tempFolder(t),
    AWS_EC2_METADATA_DISABLED: 'true',
    AWS_ACCESS_KEY_ID: 'id',
    AWS_SECRET_ACCESS_KEY: 'secret',
    ...variables,
  }
  t.teardown(() => {
    process.env = ownEnv
  })
}
