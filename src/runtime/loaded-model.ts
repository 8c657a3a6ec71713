import type { Handler } from '../core/handler.js'
import { toJson } from '../formats/json.js'
import type { ArrivedRequest } from '../wire/batch.js'
import type { LoadReport, RunLimits, RunReport, WorkerSpec } from '../wire/messages.js'
import { createContext, currentRequestId, routeConsoleTo } from './context.js'
import { driveFunction } from './drive-function.js'
import { driveSteps } from './drive-steps.js'
import { driveWholeBatch } from './drive-whole-batch.js'
import type { HandlerScope } from './handler-call.js'
import { checkDeclaration, importFunction, importHandler } from './handler-module.js'
import { findObstacle, tryJoining } from './join-check.js'
import { JoinTrial } from './join-trial.js'
import type { ServerLink } from './link.js'
import { runCosts } from './plan-runs.js'
import { openOnFirstProvider } from './providers.js'
import { runBatch } from './run-batch.js'
import { warmUp } from './warm-up.js'

/** A handler and its session, warm, inside one worker. */
export interface LoadedModel {
  readonly report: LoadReport
  run(requests: readonly ArrivedRequest[], limits: RunLimits): Promise<RunReport>
  dispose(): Promise<void>
}

export async function loadModel(spec: WorkerSpec, link: ServerLink): Promise<LoadedModel> {
  const { modelFile, providers, threads } = spec
  const opened =
    modelFile === undefined
      ? undefined
      : await openOnFirstProvider(modelFile, providers, { threads, native: link.native })
  const session = opened?.session
  const provider = opened?.provider ?? { name: 'cpu' }
  const onCpu = provider.name === 'cpu'
  const context = createContext(spec, session, link)
  routeConsoleTo(context.logger)
  if (spec.checkJoining && session?.unusableOutputs.length) {
    context.logger.warn(
      `Left out the output ${session.unusableOutputs.join(', ')}: the runtime's binding carries only tensors. For skl2onnx, export with zipmap=False.`,
    )
  }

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
  if (session !== undefined) {
    checkDeclaration(declaration, session)
    const warm = await warmUp(session, declaration, { allSamples: spec.checkJoining, onCpu })
    rowMs = warm.rowMs
    if (handler.handle === undefined) {
      const trial = new JoinTrial(session, declaration, onCpu, context.logger)
      drive = driveSteps(
        handler,
        scope,
        session,
        declaration,
        trial,
        runCosts[onCpu ? 'cpu' : 'gpu'],
      )
      if (spec.checkJoining) {
        joining =
          findObstacle(session.inputMetadata) ??
          (await tryJoining(session, declaration, warm, onCpu))
      }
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
    run: (requests, limits) => runBatch(requests, limits, setting),
    async dispose() {
      try {
        await handler.dispose?.(context)
      } finally {
        await session?.release()
      }
    },
  }
}
