import { spawn } from 'node:child_process'
import { setPriority } from 'node:os'
import { ServeError, systemCodeOf, TransientError } from '../../base/core/errors.js'
import { pythonPath } from '../../base/system/package.js'
import { explainUnusable } from '../../serving/workers/python-interpreter.js'

export interface Interpreter {
  readonly program: string
  readonly env: NodeJS.ProcessEnv
}

const script = pythonPath('prepare.py')
const quietEnv = { ORT_DISABLE_TELEMETRY: '1', HF_HUB_DISABLE_TELEMETRY: '1' }
/** Live traffic comes first. */
const niceness = 10

export function runPythonTool(
  { program, env }: Interpreter,
  step: 'export' | 'quantize',
  order: Readonly<Record<string, string>>,
  signal: AbortSignal,
): Promise<void> {
  return new Promise((resolve, reject) => {
    // It ends when its input does, so it never outlives the server.
    const child = spawn(program, [script, step, JSON.stringify(order)], {
      env: { ...quietEnv, ...env },
      stdio: ['pipe', 'ignore', 'pipe'],
      signal,
      killSignal: 'SIGKILL',
    })
    let said = ''
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      said = (said + text).slice(-4000)
    })
    const fail = (cause: string): void => {
      const Kind = /^\w*(Connection|Timeout|ChunkedEncoding)\w*:/.test(cause)
        ? TransientError
        : ServeError
      reject(new Kind('SETUP_FAILED', `Cannot ${step} the model`, cause))
    }
    child.on('error', (error) =>
      fail(explainUnusable(program, systemCodeOf(error)) ?? error.message),
    )
    child.on('spawn', () => lowerPriority(child.pid ?? 0))
    child.on('close', (code, killedBy) => {
      if (code === 0) return resolve()
      const lastLine = said.trim().split('\n').at(-1)?.slice(0, 1000) || `It exited with ${code}.`
      fail(killedBy ? `Python was ended by ${killedBy}. It may need more memory.` : lastLine)
    })
  })
}

function lowerPriority(pid: number): void {
  try {
    setPriority(pid, niceness)
  } catch {
    // It has ended already, or the server's own priority is lower still.
  }
}
