// ONNX Runtime through its Node binding, for the providers and platforms that the C API does not serve.

import type * as Ort from 'onnxruntime-node'
import type { Tensor } from '../../base/core/tensor.js'
import type { RuntimeOptions, RuntimeSession, SessionHost, ValueInfo } from './runtime.js'

/** The session stays in this thread, and its runs cannot be cancelled. */
export async function openWithBinding(
  model: string | Buffer,
  options: RuntimeOptions,
  { guard, flushed }: Pick<SessionHost, 'guard' | 'flushed'>,
): Promise<RuntimeSession> {
  const { hasOwnRuntime } = guard
  const ort = await guard.around(() => import('onnxruntime-node'))
  guard.hasOwnRuntime = hasOwnRuntime
  const known = ort.listSupportedBackends().map(({ name }) => name)
  if (options.providers.some(({ name }) => !known.includes(name)))
    throw new Error(`ONNX Runtime has no such provider on ${process.platform}/${process.arch}.`)
  // Its errors reach us as exceptions; its own log would repeat them, in colour, on stderr.
  ort.env.logLevel = 'fatal'
  const settings = toOrtOptions(options)
  const session = await guard.around(() =>
    typeof model === 'string'
      ? ort.InferenceSession.create(model, settings)
      : ort.InferenceSession.create(model, settings),
  )
  return {
    inputs: session.inputMetadata.map(toValueInfo),
    outputs: session.outputMetadata.map(toValueInfo),
    async run(inputs, outputNames) {
      const feeds: Record<string, Ort.Tensor> = {}
      for (const [name, { type, data, dims }] of Object.entries(inputs)) {
        feeds[name] = new ort.Tensor(type, data, dims)
        // From Node 24 on, the constructor turns the bits into a Float16Array, which the binding cannot read.
        if (type === 'float16') Object.defineProperty(feeds[name], 'data', { value: data })
      }
      await flushed()
      guard.throwIfCancelled()
      const results = await guard.around(() => session.run(feeds, outputNames))
      return Object.fromEntries(Object.entries(results).map(([name, it]) => [name, toPlain(it)]))
    },
    release: () => guard.around(() => session.release()),
  }
}

function toOrtOptions(given: RuntimeOptions): Ort.InferenceSession.SessionOptions {
  return {
    executionProviders: given.providers.map(({ name, options: { device_id } }) =>
      device_id === undefined ? { name } : { name, deviceId: Number(device_id) },
    ),
    intraOpNumThreads: given.threads,
    interOpNumThreads: 1,
    enableCpuMemArena: given.usesArena,
    // DirectML rejects memory patterns.
    enableMemPattern: given.providers[0]?.name !== 'dml',
    logSeverityLevel: 4,
    extra: given.config,
  }
}

function toValueInfo(value: Ort.InferenceSession.ValueMetadata): ValueInfo {
  return value.isTensor ? value : { name: value.name }
}

function toPlain({ type, data, dims }: Ort.Tensor): Tensor {
  // From Node 24 on, the binding gives a Float16Array. Handlers get bit patterns on every version.
  const isHalf = type === 'float16' && ArrayBuffer.isView(data)
  const elements = isHalf ? new Uint16Array(data.buffer, data.byteOffset, data.length) : data
  return { type, data: elements, dims } as Tensor
}
