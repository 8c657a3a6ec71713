import { dirname } from 'node:path'
import { findActivations } from '../../artifacts/onnx/activation.js'
import { type Model, readModel } from '../../artifacts/onnx/graph.js'
import { hasZipMap, withoutZipMap } from '../../artifacts/onnx/graph-edit.js'
import type { Handler } from '../../base/core/handler.js'
import { toJson } from '../../base/formats/body.js'
import type { ArrivedRequest } from '../wire/batch.js'
import type { LoadReport, RunLimits, WorkerSpec } from '../wire/messages.js'
import { createContext, currentRequestId, routeConsoleTo } from './context.js'
import { driveFunction } from './drive-function.js'
import { driveSteps } from './drive-steps.js'
import { driveWholeBatch } from './drive-whole-batch.js'
import type { HandlerScope } from './handler-call.js'
import { checkDeclaration, importFunction, importHandler } from './handler-module.js'
import { checkJoining } from './join-check.js'
import type { ServerLink } from './link.js'
import { runCosts } from './plan-runs.js'
import { type OpenedSession, openOnFirstProvider } from './providers.js'
import { runBatch } from './run-batch.js'
import { warmUp } from './warm-up.js'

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
    on: spec.isBuiltInHandler ? (_, call) => call() : (id, call) => currentRequestId.run(id, call),
  }

  let drive =
    functionName === undefined
      ? driveWholeBatch(handler, scope)
      : driveFunction(await importFunction(handlerFile, functionName), scope)
  let [joining, rowMs]: [LoadReport['joining'], LoadReport['rowMs']] = [undefined, undefined]
  if (session !== undefined && model !== undefined) {
    checkDeclaration(declaration, session)
    if (declaration.outputs === undefined) session.requireAllOutputs()
    const warm = await warmUp(session, declaration, { allSamples: spec.checkJoining, onCpu })
    rowMs = warm.rowMs
    if (handler.handle === undefined) {
      drive = driveSteps(handler, scope, session, declaration, runCosts[onCpu ? 'cpu' : 'gpu'])
      if (spec.checkJoining) joining = await checkJoining(model, session, declaration, warm, onCpu)
    }
  }

  // The warm-up's runs belong to no batch.
  session?.takeUse(0)
  const setting = { drive, session, spec, link }
  return {
    report: {
      provider,
      passedOver: opened?.passedOver ?? [],
      inputs: session?.inputMetadata,
      outputs: session?.outputMetadata,
      joining,
      rowMs,
      handlerSettings: declaration.settings && JSON.parse(toJson(declaration.settings)),
    },
    run: (requests: readonly ArrivedRequest[], limits: RunLimits) =>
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
  const source = hasZipMap(model) ? await withoutZipMap(path) : path
  const dataFolder = source === path ? undefined : dirname(path)
  const options = { threads, native, facts, dataFolder }
  return [await openOnFirstProvider(source, providers, options), model]
}
