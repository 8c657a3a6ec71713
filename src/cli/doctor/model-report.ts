// Says how a prepared model would run, and what its handler lacks.
import { basename } from 'node:path'
import { handlerKeys } from '../../base/config/model-config.js'
import type { ServerConfig } from '../../base/config/server-config.js'
import { messageOf } from '../../base/core/errors.js'
import { isModelKey, type ModelSettings } from '../../base/core/model-settings.js'
import type { ModelPlan } from '../../base/core/servable.js'
import { decideBatching } from '../../serving/models/served-model.js'
import { checkPython, type PythonReport } from '../../serving/workers/python-interpreter.js'

export async function describeModel(plan: ModelPlan, config: ServerConfig) {
  const { problems, notes } = await checkHandler(plan, config)
  return {
    runtime: describeRuntime(plan),
    canRun: problems.length === 0,
    details: [...problems, ...notes, describeScale(plan), ...describeConfigKeys(plan)],
  }
}

function describeRuntime({ handler, handlerKind, files }: ModelPlan): string {
  if (handlerKind === 'python') return `It needs Python, for ${handler}.`
  if (handlerKind === 'built-in') return `It runs on ONNX Runtime, with the built-in ${handler}.`
  const runtime = /\.onnx$/i.test(files.modelFile ?? '') ? 'on ONNX Runtime' : 'in Node'
  return `It runs ${runtime}, with ${handler}.`
}

function describeScale(plan: ModelPlan): string {
  const { batchSize, maxBatchDelayMs } = decideBatching(plan.settings, plan, undefined)
  const proviso = plan.handlerKind === 'built-in' ? ', if that changes no result' : ''
  const batches =
    batchSize === 1 ? 'none' : `up to ${batchSize} within ${maxBatchDelayMs} ms${proviso}`
  return `Workers: ${describeWorkers(plan.settings)}. Batches: ${batches}.`
}

function describeWorkers({ workers }: ModelSettings): string {
  if ('fastestUpTo' in workers) {
    const limit = Number.isFinite(workers.fastestUpTo) ? `, up to ${workers.fastestUpTo}` : ''
    return `as many as suit the budget${limit}`
  }
  const { minWorkers, maxWorkers } = workers
  if (maxWorkers === 0) return 'none until a call asks for some'
  return minWorkers === maxWorkers ? String(minWorkers) : `${minWorkers} to ${maxWorkers}`
}

/** Each other key has a note of its own. */
function describeConfigKeys({ settings, files }: ModelPlan): string[] {
  const keys = Object.keys(settings.document).filter((key) => settings.document[key] !== null)
  const readers = {
    server: keys.filter(isModelKey),
    handler: keys.filter((it) => handlerKeys.includes(it)),
  }
  const file = basename(files.configFile ?? '')
  return Object.entries(readers)
    .filter(([, read]) => read.length > 0)
    .map(([who, read]) => `${file}: the ${who} reads ${read.join(', ')}.`)
}

/** `problems` would keep a worker from loading. */
async function checkHandler(
  { python, files: { requirementsFile } }: ModelPlan,
  config: ServerConfig,
): Promise<Record<'problems' | 'notes', readonly string[]>> {
  if (python === undefined) return { problems: [], notes: [] }
  let report: PythonReport
  try {
    report = await checkPython(config.python, [python])
  } catch (error) {
    return { problems: [messageOf(error)], notes: [] }
  }
  const { missingPackages = [], problems = [] } = report.handlers[0] ?? {}
  const missing = missingPackages.join(', ')
  const requirements = requirementsFile && basename(requirementsFile)

  if (requirements !== undefined && config.install_py_dep_per_model) {
    const need = missing && `, and must bring ${missing}`
    return { problems, notes: [`${requirements} is installed at load${need}.`] }
  }
  const install = `Python lacks ${missing}. Run: ${report.executable} -m pip install ${missingPackages.join(' ')}`
  return {
    problems: missing === '' ? problems : [...problems, install],
    notes: requirements
      ? [`${requirements} is installed only with install_py_dep_per_model=true.`]
      : [],
  }
}
