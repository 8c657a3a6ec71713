import { basename, dirname } from 'node:path'
import { pathToFileURL } from 'node:url'
import { findMixing } from '../../artifacts/onnx/batch-axis/trace.js'
import { readModel } from '../../artifacts/onnx/graph.js'
import type { Generator } from '../../base/core/generation.js'
import type { StepResult } from '../../base/core/worker.js'
import { createContext } from '../node/handler.js'
import { OnnxSession, type OpenedSession, openOnFirstProvider } from '../node/session.js'
import type { GeneratorFiles, ServerLink, StepTask, WorkerSpec } from '../wire/messages.js'
import { Calls } from './calls.js'
import { Engine } from './engine.js'
import { readPatched } from './graph-patch.js'
import { bytesPerToken } from './kv-cache.js'
import { exportAdvice, type Layout, readLayout } from './layout.js'
import { type Graphs, Network } from './network.js'
import { canFork, checkAbilities, findWidthLimit } from './padding-check.js'

export type LoadedGenerator = Awaited<ReturnType<typeof loadGenerator>>

/** A step reads the cache, writes it out longer, and reads it again. */
const passesOverCache = 3

/** A generating handler and its graphs, warm, inside one worker. */
export async function loadGenerator(spec: WorkerSpec, files: GeneratorFiles, link: ServerLink) {
  const context = createContext(spec, undefined, link)
  const handler: Generator = (await import(pathToFileURL(spec.handlerFile).href)).default
  const architecture = handler.architecture(context)
  const [graphs, { provider, skippedProviders }] = await openGraphs(spec, files, link)
  const layout = readLayout(graphs.decoder, architecture, files.hasGroupedAttention)
  checkParts(graphs, layout, files, architecture.startToken)
  const tokenBytes = Math.max(bytesPerToken(layout.own), bytesPerToken(layout.source))
  const setup = await handler.open(context, {
    hasEncoder: graphs.encoder !== undefined,
    bytesPerToken: tokenBytes,
    isOnCpu: provider.name === 'cpu',
  })
  const network = new Network(graphs, layout, architecture.startToken ?? 0)
  const { rule, finding, readsInPieces } = await checkAbilities(
    network,
    await findMixingIn(files, graphs),
  )
  const tokensPerRun = files.weightBytes / (tokenBytes * passesOverCache)
  const attentionWindow = await findWidthLimit(network, architecture)
  const forks = rule === 'masked' && (await canFork(network))
  const engine = new Engine(
    network,
    { ...setup, readsInPieces, forks },
    { rule, maxRows: 1, attentionWindow, tokensPerRun },
  )
  const calls = new Calls(engine, setup, spec, link)
  const sessions = Object.values(graphs).filter((it): it is OnnxSession => it !== undefined)
  const found = {
    padding: rule ?? 'none',
    prefill_in_pieces: readsInPieces,
    candidates_share_cache: forks,
  }
  return {
    report: {
      provider,
      skippedProviders,
      joining: finding,
      handlerSettings: { ...setup.settings, ...found, cache_bytes_per_token: tokenBytes },
    },
    async step(task: StepTask): Promise<StepResult> {
      const startedAt = performance.now()
      const { join, isForced, maxRows } = task.limits
      const allowed = isForced ? layout.rule : rule
      engine.regroup({ rule: join ? allowed : undefined, maxRows })
      const news = await calls.step(task)
      const workerMs = performance.now() - startedAt
      const cache = { held: engine.held, budget: setup.maxCachedTokens }
      return { ...news, cache, isFull: engine.isFull, handlerMs: workerMs, workerMs }
    },
    async dispose() {
      for (const session of sessions) await session.release()
    },
  }
}

/** Reads the one graph that runs rows together, as it was exported. A prompt is always read alone. */
async function findMixingIn(
  files: GeneratorFiles,
  { decoder }: Graphs,
): Promise<string | undefined> {
  const model = await readModel(files.decoder)
  // An encoder's cache is taken from the first step only.
  const outputs = model.graph.outputs.filter((it) =>
    /^(logits|present(?!.*\.encoder\.).*)$/.test(it),
  )
  const signature = decoder.inputMetadata.map((input) =>
    input.name === 'cache_position' ? { ...input, shape: [1] } : input,
  )
  return findMixing(model, signature, outputs)
}

async function openGraphs(
  { providers, threads }: WorkerSpec,
  { decoder, firstDecoder, encoder }: GeneratorFiles,
  { native }: ServerLink,
): Promise<[Graphs, OpenedSession]> {
  const options = { threads, native, dataFolder: dirname(decoder) }
  const opened = await openOnFirstProvider(await readPatched(decoder), providers, options)
  const open = (model: string | Uint8Array): Promise<OnnxSession> =>
    OnnxSession.open(model, { ...options, provider: opened.provider })
  const graphs = {
    decoder: opened.session,
    firstDecoder:
      firstDecoder === undefined ? undefined : await open(await readPatched(firstDecoder)),
    encoder: encoder === undefined ? undefined : await open(encoder),
  }
  return [graphs, opened]
}

function checkParts(
  { decoder, firstDecoder, encoder }: Graphs,
  { source }: Layout,
  files: GeneratorFiles,
  startToken: number | undefined,
): void {
  if (source.length === 0) return
  const name = basename(files.decoder)
  if (encoder === undefined) {
    throw new Error(`${name} needs its encoder. Put the export's encoder_model.onnx beside it.`)
  }
  if (firstDecoder === undefined && !decoder.inputNames.includes('use_cache_branch')) {
    throw new Error(
      `${name} cannot take the first step. Put decoder_model.onnx beside it. ${exportAdvice}`,
    )
  }
  if (startToken === undefined) {
    throw new Error("config.json gives no decoder_start_token_id. Add the model's own config.json.")
  }
}
