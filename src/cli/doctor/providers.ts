import type { ExecutionProvider } from '../../base/core/model-settings.js'
import type { GpuInventory } from '../../base/system/gpus.js'
import { planDevices } from '../../serving/models/devices.js'
import type { Finding } from './finding.js'
import { tryProvider } from './provider-trial.js'

const noSettings = { deviceType: undefined, deviceIds: undefined, executionProviders: undefined }

export function describeGpus({ platform, nvidiaCount, hasRenderDevice }: GpuInventory): Finding {
  const topic = 'gpu'
  if (platform !== 'linux') {
    return { status: 'ok', topic, text: `Not listed on ${platform}; the providers below tell.` }
  }
  if (nvidiaCount > 0) return { status: 'ok', topic, text: `NVIDIA GPUs visible: ${nvidiaCount}.` }
  if (hasRenderDevice) return { status: 'ok', topic, text: 'An AMD or Intel GPU is visible.' }
  const text = 'None is visible. If there is one, install its driver or pass it to the container.'
  return { status: 'absent', topic, text }
}

/** Tries each provider that this platform can have, and says which the default would take. */
export async function* checkProviders(
  gpus: GpuInventory,
  numberOfGpu: number | undefined,
): AsyncGenerator<Finding> {
  const working = new Set<string>()
  for (const name of providersOn(gpus.platform)) {
    const finding = await checkProvider(name, gpus)
    if (finding.status === 'ok') working.add(name)
    yield finding
  }
  const chosen = planDevices(noSettings, gpus, numberOfGpu).find(({ name }) => working.has(name))
  if (chosen === undefined) return
  const text = `A model that names no device runs on ${chosen.name}.`
  yield { status: 'ok', topic: 'default', text }
}

function providersOn(platform: NodeJS.Platform): ExecutionProvider[] {
  if (platform === 'win32') return ['cpu', 'dml', 'webgpu']
  if (platform === 'darwin') return ['cpu', 'coreml', 'webgpu']
  return ['cpu', 'cuda', 'tensorrt', 'webgpu']
}

async function checkProvider(topic: ExecutionProvider, gpus: GpuInventory): Promise<Finding> {
  if (needsCuda(topic) && !gpus.hasCudaProvider) {
    const text = 'Not installed. For an NVIDIA GPU, run "ortserve install-cuda".'
    return { status: statusWithout(topic, gpus), topic, text }
  }
  const problem = await tryProvider({ name: topic })
  if (problem !== undefined && topic === 'cpu') {
    const text = `${problem} ONNX Runtime needs Linux with glibc, Windows, or macOS on Apple silicon.`
    return { status: 'fail', topic, text }
  }
  if (problem !== undefined)
    return { status: statusWithout(topic, gpus), topic, text: withoutPreamble(problem) }
  const works = { status: 'ok', topic, text: 'Works.' } as const
  if (topic !== 'webgpu') return works
  if ((await tryProvider({ name: topic, hardwareOnly: true })) === undefined) return works
  const text =
    'Works only on a software adapter, far slower than the CPU, so the default never takes it.'
  return { status: 'warn', topic, text }
}

function needsCuda(provider: ExecutionProvider): boolean {
  return provider === 'cuda' || provider === 'tensorrt'
}

/** A provider's lack deserves a warning only where there is a GPU going unused. */
function statusWithout(provider: ExecutionProvider, gpus: GpuInventory): Finding['status'] {
  const hasDevice = needsCuda(provider)
    ? provider === 'cuda' && gpus.nvidiaCount > 0
    : gpus.hasRenderDevice
  return hasDevice ? 'warn' : 'absent'
}

/** The worker words its message for a model's load, and the runtime adds its C++ source line. */
function withoutPreamble(problem: string): string {
  return problem
    .replace(/^The \w+ provider cannot run it: /, '')
    .replace('; see "ortserve doctor"', '')
}
