import { findActivations } from '../../artifacts/onnx/activation.js'
import { hasZipMap, type Model, readModel } from '../../artifacts/onnx/graph.js'
import { withoutZipMap } from '../../artifacts/onnx/graph-edit.js'
import type { Handler } from '../../base/core/handler.js'
import { toJson } from '../../base/formats/body.js'
import type {
  LoadReport,
  RunLimits,
  ServerLink,
  WorkerRequest,
  WorkerSpec,
} from '../wire/messages.js'
import { runCosts } from './collate.js'
import {
  checkDeclaration,
  createContext,
  currentRequestId,
  importFunction,
  importHandler,
  routeConsoleTo,
} from './handler.js'
import {
  aroundModelRuns,
  type HandlerScope,
  perRequest,
  runBatch,
  wholeBatch,
} from './run-batch.js'
import { type OpenedSession, openOnFirstProvider } from './session.js'
import { checkJoining, warmUp } from './warm-up.js'

export type LoadedModel = Awaited<ReturnType<typeof loadModel>>

/** A handler and its session, warm, inside one worker. */
export async function loadModel(spec: WorkerSpec, link: ServerLink) {
  const [opened, model] = spec.modelFile === undefined ? [] : await open(spec.modelFile, spec, link)
  const session = opened?.session
  const provider = opened?.provider ?? { name: 'cpu' }
  const onCpu = provider.name === 'cpu'
  const context = createContext(spec, session, link)
  routeConsoleTo(context.logger)

  const { handlerFile, functionName } = spec
  const handler: Handler =
    functionName === undefined ? await importHandler(handlerFile, session !== undefined) : {}
  await handler.initialize?.(context)
  const declaration = (await handler.declare?.(context)) ?? {}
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
  if (session !== undefined && model !== undefined) {
    checkDeclaration(declaration, session)
    if (declaration.outputs === undefined) session.requireAllOutputs()
    const warm = await warmUp(session, declaration, { allSamples: spec.checkJoining, onCpu })
    rowMs = warm.rowMs
    if (handler.handle === undefined) {
      handleBatch = aroundModelRuns(
        handler,
        scope,
        session,
        declaration,
        runCosts[onCpu ? 'cpu' : 'gpu'],
      )
      if (spec.checkJoining) joining = await checkJoining(model, session, declaration, warm, onCpu)
    }
  }

  // The warm-up's runs belong to no batch.
  session?.takeUse(0)
  const setting = { handleBatch, session, spec, link }
  return {
    report: {
      provider,
      skippedProviders: opened?.skippedProviders ?? [],
      inputs: session?.inputMetadata,
      outputs: session?.outputMetadata,
      joining,
      rowMs,
      handlerSettings: declaration.settings && JSON.parse(toJson(declaration.settings)),
    },
    run: (requests: readonly WorkerRequest[], limits: RunLimits) =>
      runBatch(requests, limits, setting),
    async dispose() {
      try {
        await handler.dispose?.(context)
      } finally {
        await session?.release()
      }
    },
  }
}

async function open(
  path: string,
  { providers, threads }: WorkerSpec,
  { native }: ServerLink,
): Promise<[OpenedSession, Model]> {
  const model = await readModel(path)
  const facts = { metadata: model.metadata, activations: findActivations(model) }
  const source = { file: path, bytes: hasZipMap(model) ? await withoutZipMap(path) : undefined }
  return [await openOnFirstProvider(source, providers, { threads, native, facts }), model]
}
