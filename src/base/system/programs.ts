import { execFile } from 'node:child_process'
import { systemCodeOf } from '../core/errors.js'

const limitSeconds = 60

/** Runs a program with one empty line as its input. A failure's message is a whole sentence. */
export function outputOf(
  program: string,
  args: readonly string[],
  env: NodeJS.ProcessEnv,
  signal: AbortSignal,
): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { env, timeout: limitSeconds * 1000, killSignal: 'SIGKILL' } as const
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      signal.removeEventListener('abort', stop)
      if (error === null) return resolve(stdout)
      const code = systemCodeOf(error)
      if (code !== undefined) return reject(new Error(`running ${program} failed with ${code}.`))
      if (error.killed) return reject(new Error(`${program} took more than ${limitSeconds} s.`))
      const lastLine = (stderr.trim() || stdout.trim()).split('\n').at(-1)?.slice(0, 500)
      reject(new Error(`${program} ended with ${error.code ?? error.signal}. ${lastLine}`.trim()))
    })
    // Its own children may hold the pipes, and would keep the server from exiting.
    const stop = (): void => {
      child.kill('SIGKILL')
      child.stdout?.destroy()
      child.stderr?.destroy()
    }
    if (signal.aborted) stop()
    else signal.addEventListener('abort', stop)
    child.stdin?.on('error', () => {}).end('\n')
  })
}
