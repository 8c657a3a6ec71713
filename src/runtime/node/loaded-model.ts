import { type Model, readModel } from '../../artifacts/onnx/graph.js'
import type { Handler } from '../../base/core/handler.js'
import { toJson } from '../../base/formats/body.js'
import { openOnFirstProvider } from '../onnx/open.js'
import type { ModelSource } from '../onnx/runtime.js'
import type { LoadReport, RunLimits, WorkerRequest, WorkerSpec } from '../wire/messages.js'
import { maxTokensPerThread, runCosts } from './collate.js'
import {
  checkDeclaration,
  createContext,
  currentRequestId,
  importFunction,
  importHandler,
  routeConsoleTo,
} from './handler.js'
import type { ServerLink } from './link.js'
import type { BatchResponses } from './responses.js'
import {
  aroundModelRuns,
  type BatchEntry,
  type BatchHandler,
  type HandlerScope,
  perRequest,
  runBatch,
  wholeBatch,
} from './run-batch.js'
import { HandlerSessions, sourceOf } from './sessions.js'
import { checkJoining, warmUp } from './warm-up.js'

export type LoadedModel = Awaited<ReturnType<typeof loadModel>>

/** A handler and its session, warm, inside one worker. */
export async function loadModel(spec: WorkerSpec, link: ServerLink) {
  const { modelFile } = spec
  let graph: Model | undefined
  const read = async (file: string): Promise<ModelSource> => {
    graph ??= await readModel(file)
    return sourceOf(file, graph)
  }
  const opened =
    modelFile === undefined
      ? undefined
      : await openOnFirstProvider({ name: '', read: () => read(modelFile) }, spec, link)
  const session = opened?.session
  const sessions = new HandlerSessions(spec, link, opened)
  let running: { entries: readonly BatchEntry[]; responses: BatchResponses } | undefined
  const context = createContext(spec, sessions, link, (request) => {
    const entry = running?.entries.find((it) => it.request === request)
    if (entry !== undefined) running?.responses.reportProgress()
    return entry !== undefined && !link.unwanted.has(entry.index)
  })
  routeConsoleTo(context.logger)

  const { handlerFile, functionName } = spec
  if (!spec.isBuiltInHandler) process.setSourceMapsEnabled(true)
  const handler: Handler =
    functionName === undefined ? await importHandler(spec, session !== undefined) : {}
  await handler.initialize?.(context)
  const declaration = (await handler.declare?.(context)) ?? {}
  const provider = sessions.provider ?? { name: 'cpu' }
  const onCpu = provider.name === 'cpu'
  const scope: HandlerScope = {
    context,
    // Tracking the id slows every promise, and the built-in handlers log nothing per request.
    withRequestId: spec.isBuiltInHandler
      ? (_, call) => call()
      : (id, call) => currentRequestId.run(id, call),
  }

  let handleBatch =
    functionName === undefined
      ? wholeBatch(handler, scope)
      : perRequest(await importFunction(handlerFile, functionName), scope)
  let [joining, rowMs]: [LoadReport['joining'], LoadReport['rowMs']] = [undefined, undefined]
  if (session !== undefined && modelFile !== undefined) {
    checkDeclaration(declaration, session)
    if (declaration.outputs === undefined) session.requireAllOutputs()
    // A shared session is warm, and other workers may be serving from it.
    const isWarm = opened?.isReused && !spec.checkJoining
    const warm = isWarm
      ? undefined
      : await warmUp(session, declaration, { allSamples: spec.checkJoining, onCpu })
    rowMs = warm?.rowMs
    if (handler.handle === undefined) {
      handleBatch = aroundModelRuns(
        handler,
        scope,
        session,
        declaration,
        runCosts[onCpu ? 'cpu' : 'gpu'],
      )
      if (spec.checkJoining && warm !== undefined) {
        graph ??= await readModel(modelFile)
        joining = await checkJoining(graph, session, declaration, warm, onCpu)
      }
    }
  }

  if (handler.handle !== undefined && declaration.runsAlone !== undefined)
    joining = { kind: 'impossible', reason: declaration.runsAlone }

  graph = undefined
  // The warm-up's runs belong to no batch.
  sessions.forgetUse()
  const maxTokens = onCpu ? maxTokensPerThread * spec.threads : Number.POSITIVE_INFINITY
  const tracked: BatchHandler = (entries, responses, limits) => {
    running = { entries, responses }
    return handleBatch(entries, responses, limits)
  }
  const setting = { handleBatch: tracked, session, spec, link }
  const run = async (requests: readonly WorkerRequest[], limits: RunLimits) => {
    try {
      return await runBatch(
        requests,
        limits.maxTokens > maxTokens ? { ...limits, maxTokens } : limits,
        setting,
      )
    } finally {
      running = undefined
    }
  }
  return {
    report: {
      provider,
      skippedProviders: opened?.skippedProviders ?? [],
      workOnCpu: opened?.workOnCpu,
      inputs: session?.inputMetadata,
      outputs: session?.outputMetadata,
      joining,
      rowMs,
      handlerSettings: declaration.settings && JSON.parse(toJson(declaration.settings)),
    },
    run: (requests: readonly WorkerRequest[], limits: RunLimits) =>
      sessions.counting(() => run(requests, limits)),
    async dispose() {
      try {
        await handler.dispose?.(context)
      } finally {
        await sessions.release()
      }
    },
  }
}
