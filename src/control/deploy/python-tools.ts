// Runs prepare.py, for the steps that need Python's packages.
import { ServeError, TransientError } from '../../base/core/errors.js'
import { pythonPath } from '../../base/system/package.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
import { explainUnusable } from '../../serving/workers/python-interpreter.js'

export interface Interpreter {
  readonly program: string
  readonly env: NodeJS.ProcessEnv
}

const script = pythonPath('prepare.py')
const quietEnv = { ORT_DISABLE_TELEMETRY: '1', HF_HUB_DISABLE_TELEMETRY: '1' }
/** Live traffic comes first. */
const niceness = 10
/** prepare.py exits with this after a network error. */
const transientExitCode = 75

export async function runPythonTool(
  { program, env }: Interpreter,
  step: 'export' | 'quantize',
  args: Readonly<Record<string, string>>,
  signal: AbortSignal,
): Promise<void> {
  // It ends when its input does, so it never outlives the server.
  const options = { env: { ...quietEnv, ...env }, signal, niceness }
  await runProgram(program, [script, step, JSON.stringify(args)], options).catch(
    (error: ProgramError) => {
      const cause = error.signal
        ? `Python was ended by ${error.signal}. It may need more memory.`
        : (explainUnusable(program, error.code) ??
          (error.lastLines().slice(0, 1000) || error.message))
      const Kind = error.code === transientExitCode ? TransientError : ServeError
      throw new Kind('SETUP_FAILED', `Cannot ${step} the model`, cause)
    },
  )
}
