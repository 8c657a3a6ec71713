// Runs prepare.py, for the steps that need Python's packages.
import { ServeError } from '../../base/core/errors.js'
import { backgroundNiceness, type Report } from '../../base/system/child-job.js'
import { pythonPath } from '../../base/system/package.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
import { explainUnusable } from '../../base/system/python.js'

export interface Interpreter {
  readonly program: string
  readonly env: NodeJS.ProcessEnv
}

const script = pythonPath('prepare.py')
/** prepare.py exits with this when the disk is full. */
const noRoomExitCode = 73
const quietEnv = { ORT_DISABLE_TELEMETRY: '1', HF_HUB_DISABLE_TELEMETRY: '1' }

export async function runPythonTool(
  { program, env }: Interpreter,
  step: 'find' | 'export' | 'quantize',
  args: object,
  signal: AbortSignal | undefined,
  report?: Report,
): Promise<void> {
  // It ends when its input does, so it never outlives the server.
  await runProgram(program, [script, step, JSON.stringify(args)], {
    // It has been given every file that it may read.
    env: { ...quietEnv, ...env, HF_HUB_OFFLINE: '1' },
    signal,
    niceness: backgroundNiceness,
    onLine(line) {
      if (line.startsWith('progress ')) report?.(Number(line.split(' ')[1]))
    },
  }).catch((error: ProgramError) => {
    if (error.code === noRoomExitCode) throw Object.assign(error, { code: 'ENOSPC' })
    const cause = error.signal
      ? `Python was ended by ${error.signal}. It may need more memory.`
      : (explainUnusable(program, error.code) ??
        (error.lastLines().slice(0, 1000) || error.message))
    throw new ServeError('SETUP_FAILED', `Cannot ${step} the model`, cause)
  })
}
