import { messageOf } from '../../base/core/errors.js'
import type { ExecutionProvider } from '../../base/core/model-settings.js'
import type { ProviderChoice } from '../wire/messages.js'
import { probeModel } from '../wire/probe-model.js'
import { OnnxSession, type SessionOptions } from './session.js'

export interface OpenedSession {
  readonly session: OnnxSession
  readonly provider: ProviderChoice
  readonly passedOver: readonly string[]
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
  model: string | Uint8Array,
  providers: readonly ProviderChoice[],
  options: Omit<SessionOptions, 'provider'>,
): Promise<OpenedSession> {
  const passedOver: string[] = []
  for (const provider of providers) {
    try {
      if (provider.hardwareOnly) await refuseSoftwareAdapter({ ...options, provider })
      const session = await OnnxSession.open(model, { ...options, provider })
      return { session, provider, passedOver }
    } catch (error) {
      passedOver.push(describeFailure(provider.name, error))
    }
  }
  throw new Error(passedOver.join(' '))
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
async function refuseSoftwareAdapter(options: SessionOptions): Promise<void> {
  const adapterMs = await timeProbe(options)
  const cpuMs = await timeProbe({ ...options, provider: { name: 'cpu' }, threads: 1 })
  if (adapterMs < cpuMs * emulationSlowdown) return
  throw new Error(
    `the adapter is ${Math.round(adapterMs / cpuMs)} times slower than one core, so it is software, not a GPU`,
  )
}

async function timeProbe(options: SessionOptions): Promise<number> {
  const session = await OnnxSession.open(probeModel, options)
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
