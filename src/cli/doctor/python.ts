import { basename } from 'node:path'
import type { ServerConfig } from '../../base/config/server-config.js'
import { messageOf } from '../../base/core/errors.js'
import type { ModelPlan } from '../../base/core/servable.js'
import { checkPython, type PythonReport } from '../../serving/workers/python-interpreter.js'
import type { Finding } from './finding.js'

/** A model that needs what is missing says so itself. */
export async function checkInterpreter(interpreter: string): Promise<Finding> {
  const topic = 'python'
  try {
    const { version, executable, packages } = await checkPython(interpreter, [])
    const states = (['torchserve', 'torch'] as const).map((name) =>
      packages[name] === undefined ? `without ${name}` : `with ${name} ${packages[name]}`,
    )
    return { status: 'ok', topic, text: `${version} at ${executable}, ${states.join(' and ')}.` }
  } catch (error) {
    return { status: 'absent', topic, text: `${messageOf(error)} Only Python handlers need it.` }
  }
}

export interface HandlerVerdict {
  /** What would keep a worker from loading, with the fix. */
  readonly obstacles: readonly string[]
  readonly remarks: readonly string[]
}

export async function checkHandler(
  { python, files: { requirementsFile } }: ModelPlan,
  config: ServerConfig,
): Promise<HandlerVerdict> {
  if (python === undefined) return { obstacles: [], remarks: [] }
  let report: PythonReport
  try {
    report = await checkPython(config.python, [python])
  } catch (error) {
    return { obstacles: [messageOf(error)], remarks: [] }
  }
  const { missingPackages = [], problems = [] } = report.handlers[0] ?? {}
  const missing = missingPackages.join(', ')
  const requirements = requirementsFile && basename(requirementsFile)

  if (requirements !== undefined && config.install_py_dep_per_model) {
    const need = missing && `, and must bring ${missing}`
    return { obstacles: problems, remarks: [`${requirements} is installed at load${need}.`] }
  }
  const install = `Python lacks ${missing}. Run: ${report.executable} -m pip install ${missingPackages.join(' ')}`
  return {
    obstacles: missing === '' ? problems : [...problems, install],
    remarks: requirements
      ? [`${requirements} is installed only with install_py_dep_per_model=true.`]
      : [],
  }
}
