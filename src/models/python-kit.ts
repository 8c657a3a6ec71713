import { stat } from 'node:fs/promises'
import { relative } from 'node:path'
import type { PythonHandler } from '../core/python.js'
import type { ModelSpec } from '../core/servable.js'
import { PythonWorker } from '../workers/python-worker.js'
import { planPythonDevices } from './device-plan.js'
import { readTypedConfig } from './python-config.js'
import { installRequirements } from './python-requirements.js'
import type { KitOrder, WorkerKit } from './worker-kit.js'

/** For a TorchServe handler, which loads its own weights. */
export async function pythonKit(
  order: KitOrder,
  { handler, folders }: PythonHandler,
): Promise<WorkerKit> {
  const { spec, python, decodeBodies, maxResponseBytes, hiddenVariables } = order
  const { name, files, settings } = spec
  const weightBytes = files.modelFile === undefined ? 0 : (await stat(files.modelFile)).size
  const { device, warning } = planPythonDevices(settings, order.gpus, order.numberOfGpu)
  if (warning !== undefined) order.logger.warn(warning)
  const { requirementsFile } = files
  const installed =
    requirementsFile !== undefined && python.installsRequirements
      ? await installRequirements(order, requirementsFile)
      : undefined
  const forEveryWorker = {
    modelName: name,
    modelDir: files.directory,
    handler,
    importFolders: [...(installed?.importFolders ?? []), ...folders.slice(1)],
    hasUninstalledRequirements: requirementsFile !== undefined && installed === undefined,
    config: await readTypedConfig(files.configFile),
    configFile: files.configFile,
    manifest: standInManifest(spec),
    isContinuous: settings.continuousBatching,
    isAsync: settings.asyncCommunication,
    limitsImagePixels: python.limitsImagePixels,
    variables: python.variables,
    envelope: python.envelope,
    sequenceHeaders: python.sequenceHeaders,
    metricDefinitions: python.metricDefinitions,
    decodeBodies,
    maxResponseBytes,
  }
  return {
    handlerKind: 'python',
    file: { weightBytes },
    devices: [device],
    release: async () => installed?.release(),
    createWorker({ providers }, hooks, logger) {
      const forThisWorker = { gpuId: providers[0]?.deviceId, batchSize: hooks.share().batchSize }
      return new PythonWorker(
        { spec: { ...forEveryWorker, ...forThisWorker }, logger, hiddenVariables, ...hooks },
        installed?.interpreter ?? python.interpreter,
        settings.maxWorkerBytes,
      )
    },
  }
}

/** TorchServe makes one for a function node, and `BaseHandler` finds its weights by one. */
function standInManifest({ name, handler, functionName, files }: ModelSpec): object | null {
  if ((functionName ?? files.modelFile) === undefined) return null
  const serializedFile = files.modelFile && relative(files.directory, files.modelFile)
  const model = { modelName: name, modelVersion: files.version, handler, serializedFile }
  return { runtime: files.runtime, model }
}
