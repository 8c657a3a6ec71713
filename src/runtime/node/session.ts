import { readFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import type * as Ort from 'onnxruntime-node'
import { withIndexChecks } from '../../artifacts/onnx/index-checks.js'
import { messageOf } from '../../base/core/errors.js'
import type { Activation, Session } from '../../base/core/handler.js'
import type { ExecutionProvider } from '../../base/core/model-settings.js'
import type { Tensor, TensorInputs, TensorMetadata, Tensors } from '../../base/core/tensor.js'
import type { ModelUse } from '../../base/core/worker.js'
import type { ProviderChoice, ServerLink } from '../wire/messages.js'
import { probeModel } from '../wire/probe-model.js'
import { checkInputs, type Elements, isTensorType, makeTensor } from './tensors.js'

type Native = ServerLink['native']

/** `bytes` are an edited copy of the file, or a model that has none. */
export type ModelSource =
  | { readonly file: string; readonly bytes?: Buffer | undefined }
  | { readonly file?: undefined; readonly bytes: Buffer }

export interface SessionOptions {
  readonly provider: ProviderChoice
  readonly threads: number
  readonly native: Native
  /** What the runtime does not tell of the model. */
  readonly facts?: {
    readonly metadata: Session['metadata']
    readonly activations: ReadonlyMap<string, Activation>
  }
}

/** The only code that touches ONNX Runtime. Plain tensors go in and come out. */
export class OnnxSession implements Session {
  readonly inputNames: readonly string[]
  readonly outputNames: readonly string[]
  readonly inputMetadata: readonly TensorMetadata[]
  readonly outputMetadata: readonly TensorMetadata[]
  readonly metadata: Session['metadata']
  /** Sequences and maps: the binding throws if a run asks for one. */
  readonly #unusableOutputs: readonly string[]
  readonly #ort: typeof Ort
  readonly #session: Ort.InferenceSession
  readonly #native: Native
  readonly #activations: ReadonlyMap<string, Activation> | undefined
  #use = unused()

  static async open(model: ModelSource, options: SessionOptions): Promise<OnnxSession> {
    const { provider, native } = options
    const ort = await native(() => import('onnxruntime-node'))
    if (!ort.listSupportedBackends().some(({ name }) => name === provider.name)) {
      throw new Error(`ONNX Runtime has no such provider on ${process.platform}/${process.arch}.`)
    }
    // Its errors reach us as exceptions; its own log would repeat them, in colour, on stderr.
    ort.env.logLevel = 'fatal'
    const [source, dataFolder] = await prepare(model, provider)
    const settings = toOrtOptions(options, dataFolder)
    const session = await native(() =>
      typeof source === 'string'
        ? ort.InferenceSession.create(source, settings)
        : ort.InferenceSession.create(source, settings),
    )
    return new OnnxSession(ort, session, options)
  }

  private constructor(
    ort: typeof Ort,
    session: Ort.InferenceSession,
    { native, facts }: SessionOptions,
  ) {
    this.metadata = facts?.metadata ?? {}
    this.#activations = facts?.activations
    this.#ort = ort
    this.#session = session
    this.#native = native
    this.inputMetadata = usable(session.inputMetadata)
    this.outputMetadata = usable(session.outputMetadata)
    this.inputNames = this.inputMetadata.map(({ name }) => name)
    this.outputNames = this.outputMetadata.map(({ name }) => name)
    this.#unusableOutputs = session.outputNames.filter((name) => !this.outputNames.includes(name))
    const unusableInput = session.inputNames.find((name) => !this.inputNames.includes(name))
    if (unusableInput !== undefined) throw unsupported(`Input "${unusableInput}"`)
    if (this.outputNames.length === 0) throw unsupported('Every output')
  }

  /** For a handler that takes every output, so that none is left out silently. */
  requireAllOutputs(): void {
    const [lost] = this.#unusableOutputs
    if (lost === undefined) return
    const advice = 'Or use a handler whose declare() lists the outputs that it needs.'
    throw new Error(`${unsupported(`Output "${lost}"`).message} ${advice}`)
  }

  activationOf(outputName: string): Activation | undefined {
    return this.#activations?.get(outputName)
  }

  async run(inputs: TensorInputs, outputNames?: readonly string[]): Promise<Tensors> {
    return this.runChecked(checkInputs(inputs, this.inputMetadata), outputNames)
  }

  /** For tensors that have been through `checkInputs`. */
  async runChecked(inputs: Tensors, outputNames = this.outputNames): Promise<Tensors> {
    const feeds: Record<string, Ort.Tensor> = {}
    for (const [name, { type, data, dims }] of Object.entries(inputs)) {
      feeds[name] = new this.#ort.Tensor(type, data, dims)
      // From Node 24 on, the constructor turns the bits into a Float16Array, which the binding cannot read.
      if (type === 'float16') Object.defineProperty(feeds[name], 'data', { value: data })
    }
    const startedAt = performance.now()
    const results = await this.#native(() => this.#session.run(feeds, outputNames))
    if (this.#use.runs++ === 0) this.#use.firstAt = startedAt
    this.#use.rows += inputs[this.inputNames[0] ?? '']?.dims[0] ?? 1
    this.#use.runMs += performance.now() - startedAt
    const outputs: Record<string, Tensor> = {}
    for (const [name, tensor] of Object.entries(results)) outputs[name] = toPlain(tensor)
    return outputs
  }

  /** The runs since the last call, for a batch that arrived at `startedAt`. */
  takeUse(startedAt: number): ModelUse {
    const { runs, rows, firstAt, runMs } = this.#use
    this.#use = unused()
    return { runs, rows, leadMs: Math.max(0, firstAt - startedAt), runMs }
  }

  release(): Promise<void> {
    return this.#native(() => this.#session.release())
  }
}

/** A model that is opened from bytes must be told where its external data is. */
async function prepare(
  { file, bytes }: ModelSource,
  provider: ProviderChoice,
): Promise<[source: string | Buffer, dataFolder?: string]> {
  if (file === undefined) return [bytes]
  const checked =
    provider.name === 'cpu' ? undefined : withIndexChecks(bytes ?? (await readFile(file)))
  const edited = checked ?? bytes
  return edited === undefined ? [file] : [edited, dirname(file)]
}

function unused(): { runs: number; rows: number; firstAt: number; runMs: number } {
  return { runs: 0, rows: 0, firstAt: 0, runMs: 0 }
}

function toOrtOptions(
  { provider, threads }: SessionOptions,
  dataFolder?: string,
): Ort.InferenceSession.SessionOptions {
  const data = dataFolder && { model_external_initializers_file_folder_path: dataFolder }
  const device = provider.deviceId === undefined ? {} : { deviceId: provider.deviceId }
  // What TensorRT cannot run should stay on the GPU.
  const names = provider.name === 'tensorrt' ? ['tensorrt', 'cuda'] : [provider.name]
  return {
    executionProviders: names.map((name) => ({ name, ...device })),
    // Without a count, the runtime sizes its pool from the host and pins it to cores.
    intraOpNumThreads: threads,
    interOpNumThreads: 1,
    // DirectML rejects memory patterns.
    enableMemPattern: provider.name !== 'dml',
    logSeverityLevel: 4,
    // Spinning threads burn the cores that other sessions and the HTTP thread need.
    extra: { session: { intra_op: { allow_spinning: '0' }, ...data } },
  }
}

function usable(values: readonly Ort.InferenceSession.ValueMetadata[]): TensorMetadata[] {
  return values.flatMap((value) =>
    value.isTensor && isTensorType(value.type)
      ? [{ name: value.name, type: value.type, shape: value.shape }]
      : [],
  )
}

function unsupported(what: string): Error {
  return new Error(
    `${what} is a sequence, a map or a 4-bit tensor, which ONNX Runtime's Node binding cannot ` +
      'carry. Export the model with plain tensors.',
  )
}

function toPlain({ type, data, dims }: Ort.Tensor): Tensor {
  if (!isTensorType(type)) throw unsupported(`An output of type ${type}`)
  // From Node 24 on, the binding gives a Float16Array. Handlers get bit patterns on every version.
  const isHalf = type === 'float16' && ArrayBuffer.isView(data)
  const elements = isHalf ? new Uint16Array(data.buffer, data.byteOffset, data.length) : data
  return makeTensor(type, elements as Elements, dims)
}

export interface OpenedSession {
  readonly session: OnnxSession
  readonly provider: ProviderChoice
  readonly skippedProviders: readonly string[]
}

const nvidiaAdvice =
  'It needs an NVIDIA GPU, CUDA 13, cuDNN 9 and "ortserve install-cuda"; see "ortserve doctor".'

const advice: Readonly<Record<ExecutionProvider, string>> = {
  cpu: '',
  cuda: nvidiaAdvice,
  tensorrt: `${nvidiaAdvice} TensorRT's own libraries must be installed too.`,
  webgpu: 'It needs a GPU with a Vulkan, Metal or Direct3D 12 driver; see "ortserve doctor".',
  dml: 'It needs Windows and a Direct3D 12 GPU.',
  coreml: 'It needs macOS.',
}

/**
 * Opens the model on the first provider that works. The runtime's own list of providers will not
 * do: it throws on a missing CUDA library, and drops other missing providers silently.
 */
export async function openOnFirstProvider(
  model: ModelSource,
  providers: readonly ProviderChoice[],
  options: Omit<SessionOptions, 'provider'>,
): Promise<OpenedSession> {
  const skippedProviders: string[] = []
  for (const provider of providers) {
    try {
      if (provider.hardwareOnly) await rejectSoftwareAdapter({ ...options, provider })
      const session = await OnnxSession.open(model, { ...options, provider })
      return { session, provider, skippedProviders }
    } catch (error) {
      skippedProviders.push(describeFailure(provider.name, error))
    }
  }
  throw new Error(skippedProviders.join(' '))
}

function describeFailure(provider: ExecutionProvider, error: unknown): string {
  // The runtime starts some errors with the line of its source that made the check.
  const text = messageOf(error)
    .replace(/\s+/g, ' ')
    .replace(/^\S+:\d+ .*? was false\. /, '')
  const cause = `${text.trim().replace(/\.$/, '')}.`
  if (/Unsupported data type: \d+/.test(cause)) {
    return "An input or output has a type that ONNX Runtime's Node binding lacks, such as bfloat16. Export the model with float32 or float16 inputs and outputs."
  }
  if (provider === 'cpu') return cause
  return `The ${provider} provider cannot run it: ${cause} ${advice[provider]}`
}

/** Emulation is hundreds of times slower than the CPU provider, and real GPUs are near it or faster. */
const emulationSlowdown = 20
const probeSize = 256

/** The binding does not say which adapter it took, so this goes by speed. */
async function rejectSoftwareAdapter(options: SessionOptions): Promise<void> {
  const adapterMs = await timeProbe(options)
  const cpuMs = await timeProbe({ ...options, provider: { name: 'cpu' }, threads: 1 })
  if (adapterMs < cpuMs * emulationSlowdown) return
  throw new Error(
    `the adapter is ${Math.round(adapterMs / cpuMs)} times slower than one core, so it is software, not a GPU`,
  )
}

async function timeProbe(options: SessionOptions): Promise<number> {
  const session = await OnnxSession.open({ bytes: probeModel }, options)
  const data = new Float32Array(probeSize * probeSize).fill(1)
  let fastestMs = Number.POSITIVE_INFINITY
  // The first run compiles shaders.
  for (let run = 0; run < 3; run++) {
    const start = performance.now()
    await session.run({ x: { type: 'float32', data, dims: [probeSize, probeSize] } })
    fastestMs = Math.min(fastestMs, performance.now() - start)
  }
  await session.release()
  return fastestMs
}
