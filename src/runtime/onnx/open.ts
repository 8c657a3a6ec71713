// Opens a model on the first provider that works. The runtime's own list of providers will not do: it
// throws on a missing CUDA library, and drops other missing providers silently.

import { readFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import { withIndexChecks } from '../../artifacts/onnx/index-checks.js'
import { messageOf } from '../../base/core/errors.js'
import { inventSamples } from '../node/samples.js'
import { canShareSession, type ProviderChoice, type SessionSpec } from '../wire/messages.js'
import { probeModel } from '../wire/probe-model.js'
import { withFixedRows } from './fixed-rows.js'
import type {
  ModelSource,
  RuntimeOptions,
  RuntimeSession,
  SessionHost,
  SharedSession,
} from './runtime.js'
import { OnnxSession } from './session.js'

export interface ModelToOpen {
  /** Tells it from its model's other graphs. */
  readonly name: string
  /** Not called if the host has the session already. */
  read(): Promise<ModelSource>
}

export interface OpenedSession {
  readonly session: OnnxSession
  readonly provider: ProviderChoice
  readonly skippedProviders: readonly string[]
  readonly workOnCpu?: string | undefined
  /** Another worker opened it, and has warmed it up. */
  readonly isReused?: boolean
}

const cpu: ProviderChoice = { name: 'cpu' }

export async function openOnFirstProvider(
  model: ModelToOpen,
  given: SessionSpec,
  host: SessionHost,
): Promise<OpenedSession> {
  const spec = { ...given, mayOverflow: given.mayOverflow && (await overflowsHere(given, host)) }
  const skippedProviders: string[] = []
  for (const provider of spec.providers) {
    try {
      if (provider.hardwareOnly) await rejectSoftwareAdapter(provider, spec, host)
      const open = canShareSession(provider) ? openShared : openAlone
      return { ...(await open(model, provider, spec, host)), provider, skippedProviders }
    } catch (error) {
      const { describeFailure } = await import('./providers.js')
      skippedProviders.push(describeFailure(provider.name, error))
    }
  }
  throw new Error(skippedProviders.join(' '))
}

async function overflowsHere(spec: SessionSpec, host: SessionHost): Promise<boolean> {
  const { overflowProbe, overflows } = await import('./int8-overflow.js')
  const probe = { name: 'overflow probe', read: async () => ({ bytes: overflowProbe }) }
  const plain = {
    ...spec,
    providers: [cpu],
    threads: 1,
    sharedThreads: 1,
    mayOverflow: false,
    recordsInputsIn: undefined,
  }
  const { session } = await openOnFirstProvider(probe, plain, host)
  return overflows(session).finally(() => session.release())
}

type Opened = Omit<OpenedSession, 'provider' | 'skippedProviders'>

async function openShared(
  model: ModelToOpen,
  provider: ProviderChoice,
  spec: SessionSpec,
  host: SessionHost,
): Promise<Opened> {
  const [api, { checkDevice, useSession }] = await host.guard.around(() =>
    Promise.all([import('./c-api.js'), import('./shared-session.js')]),
  )
  const isOnGpu = provider.name !== 'cpu'
  const create = async (): Promise<SharedSession> => {
    const source = await model.read()
    const [given, options] = await prepare(source, provider, spec, spec.sharedThreads, host)
    const pointer = await host.guard.around(() => {
      try {
        return api.createSession(given, options)
      } catch (error) {
        // Without such a failure, CUDA's library may be missing.
        if (isOnGpu && / failure \d+/.test(messageOf(error))) checkDevice(host)
        throw error
      }
    })
    try {
      const shared = { pointer, facts: source.facts, fixedRows: undefined, workOnCpu: undefined }
      if (!isOnGpu) return shared
      const session = new OnnxSession(await useSession(pointer, host, isOnGpu))
      const { judgePlacement } = await import('./providers.js')
      const placement = await host.guard.around(() => api.placementOf(pointer))
      const found = judgePlacement(placement, provider, spec.gpu, source, session)
      await requireRun(session, source, spec, host)
      return { ...shared, ...found }
    } catch (error) {
      await host.guard.around(() => api.releaseSession(pointer))
      throw error
    }
  }
  let isReused = true
  const key = JSON.stringify([
    spec.sessionKey,
    model.name,
    provider.name,
    provider.deviceId,
    spec.sharedThreads,
  ])
  const { pointer, facts, fixedRows, workOnCpu } = await host.share(key, spec.instance, () => {
    isReused = false
    return create()
  })
  if (!isReused && spec.usesArena) await host.guard.around(api.trimMemory)
  const runtime = await recordedIfAsked(await useSession(pointer, host, isOnGpu), model, spec)
  const session = new OnnxSession(fixedRows ? withFixedRows(runtime, fixedRows) : runtime, facts)
  return { session, workOnCpu, isReused }
}

async function openAlone(
  model: ModelToOpen,
  provider: ProviderChoice,
  spec: SessionSpec,
  host: SessionHost,
): Promise<Opened> {
  const source = await model.read()
  const { openWithBinding } = await import('./binding.js')
  const [given, options] = await prepare(source, provider, spec, spec.threads, host)
  const runtime = await openWithBinding(given, options, host)
  try {
    const session = new OnnxSession(await recordedIfAsked(runtime, model, spec), source.facts)
    if (provider.name !== 'cpu') await requireRun(session, source, spec, host)
    return { session }
  } catch (error) {
    await runtime.release()
    throw error
  }
}

async function recordedIfAsked(
  runtime: RuntimeSession,
  model: ModelToOpen,
  { recordsInputsIn: folder }: SessionSpec,
): Promise<RuntimeSession> {
  if (folder === undefined) return runtime
  const { recording } = await import('./recorded-inputs.js')
  return recording(runtime, (await model.read()).file ?? '', folder)
}

/** For a look at the model, in a session that nothing else gets. */
async function onCpu<Result>(
  source: ModelSource,
  spec: SessionSpec,
  host: SessionHost,
  use: (session: OnnxSession) => Result | Promise<Result>,
): Promise<Result> {
  const { openWithBinding } = await import('./binding.js')
  const runtime = await openWithBinding(...(await prepare(source, cpu, spec, 1, host)), host)
  try {
    return await use(new OnnxSession(runtime))
  } finally {
    await runtime.release()
  }
}

async function prepare(
  source: ModelSource,
  provider: ProviderChoice,
  spec: SessionSpec,
  threads: number,
  host: SessionHost,
): Promise<[model: string | Buffer, options: RuntimeOptions]> {
  const { file, bytes } = source
  // Spinning threads burn the cores that other sessions and the HTTP thread need.
  const config: Record<string, string> = { 'session.intra_op.allow_spinning': '0' }
  // It has the runtime use unsigned weights, which takes half as long again.
  if (spec.mayOverflow) config['session.x64quantprecision'] = '1'
  let providers: RuntimeOptions['providers'] = [{ name: 'cpu', options: {} }]
  let edited = bytes
  if (provider.name !== 'cpu') {
    const { providersFor } = await import('./providers.js')
    const signature = () => onCpu(source, spec, host, (it) => it.inputMetadata)
    providers = await providersFor(provider, spec.gpu, source, signature)
    config['session.record_ep_graph_assignment_info'] = '1'
    if (file !== undefined) edited = withIndexChecks(bytes ?? (await readFile(file))) ?? bytes
  }
  // A model that is opened from bytes must be told where its external data is.
  if (edited !== undefined && file !== undefined)
    config['session.model_external_initializers_file_folder_path'] = dirname(file)
  return [edited ?? (file as string), { providers, threads, usesArena: spec.usesArena, config }]
}

/**
 * A provider counts once it has run the model. No signature says what values a model accepts, so a
 * failure is the provider's only if the CPU can run the same sample.
 */
async function requireRun(
  session: OnnxSession,
  source: ModelSource,
  spec: SessionSpec,
  host: SessionHost,
): Promise<void> {
  // A generator's graph takes no made-up sample, and its own checks run it.
  if (source.graph === undefined) return
  const failuresOf = async (tried: OnnxSession): Promise<unknown[] | undefined> => {
    const errors: unknown[] = []
    for (const [sample = {}] of inventSamples(tried.inputMetadata, {})) {
      try {
        await tried.run(sample)
        return undefined
      } catch (error) {
        errors.push(error)
      }
    }
    return errors
  }
  const errors = await failuresOf(session)
  if (!errors?.length) return
  const missingLibrary = errors.find((it) => /cuDNN is unavailable/.test(messageOf(it)))
  if (missingLibrary !== undefined) throw missingLibrary
  if ((await onCpu(source, spec, host, failuresOf)) === undefined) throw errors.at(-1)
}

/** Emulation is hundreds of times slower than the CPU provider, and real GPUs are near it or faster. */
const emulationSlowdown = 20
const probeSize = 256

/** The binding does not say which adapter it took, so this goes by speed. */
async function rejectSoftwareAdapter(
  provider: ProviderChoice,
  spec: SessionSpec,
  host: SessionHost,
): Promise<void> {
  const source = { bytes: probeModel }
  const { session } = await openAlone({ name: '', read: async () => source }, provider, spec, host)
  const adapterMs = await timeProbe(session).finally(() => session.release())
  const cpuMs = await onCpu(source, spec, host, timeProbe)
  if (adapterMs < cpuMs * emulationSlowdown) return
  throw new Error(
    `the adapter is ${Math.round(adapterMs / cpuMs)} times slower than one core, so it is software, not a GPU`,
  )
}

async function timeProbe(session: OnnxSession): Promise<number> {
  const data = new Float32Array(probeSize * probeSize).fill(1)
  let fastestMs = Number.POSITIVE_INFINITY
  // The first run compiles shaders.
  for (let run = 0; run < 3; run++) {
    const start = performance.now()
    await session.run({ x: { type: 'float32', data, dims: [probeSize, probeSize] } })
    fastestMs = Math.min(fastestMs, performance.now() - start)
  }
  return fastestMs
}
