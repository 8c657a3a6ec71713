// Runs a program to completion. Not on execa, whose import takes 150 ms and 16 MB of the server's.
import { spawn } from 'node:child_process'
import { setPriority } from 'node:os'
import { createInterface } from 'node:readline'
import { systemCodeOf } from '../core/errors.js'

export interface ProgramOptions {
  readonly cwd?: string
  readonly env?: NodeJS.ProcessEnv | undefined
  /** Without it, stdin stays open, so that the program can tell when this process dies. */
  readonly input?: string
  readonly timeoutMs?: number
  readonly signal?: AbortSignal | undefined
  readonly niceness?: number
  /** Receives each line of stdout as it comes. */
  readonly onLine?: ((line: string) => void) | undefined
  /** For a Node program: receives what it passes to `process.send()`. */
  readonly onMessage?: (message: unknown) => void
}

/** The program could not start, failed or was killed. The message is a whole sentence. */
export class ProgramError extends Error {
  constructor(
    message: string,
    /** The exit code, or a system error such as `ENOENT` if it could not start. */
    readonly code: number | string | null,
    readonly signal: NodeJS.Signals | null = null,
    readonly stderr = '',
    readonly timedOut = false,
  ) {
    super(message)
  }

  /** The last lines of stderr, joined into one. */
  lastLines(count = 1): string {
    return this.stderr.trim().split('\n').slice(-count).join(' ')
  }
}

const maxStdoutChars = 2 ** 24
const keptStderrChars = 2 ** 16

/** Resolves with the program's stdout if it exits with 0, and otherwise rejects with a `ProgramError`. */
export async function runProgram(
  program: string,
  args: readonly string[],
  { cwd, env, input, timeoutMs, signal, niceness, onLine, onMessage }: ProgramOptions = {},
): Promise<string> {
  let [stdout, stderr, timedOut] = ['', '', false]
  let timer: NodeJS.Timeout | undefined
  let kill = (): void => {}
  const [code, killedBy] = await new Promise<[number | null, NodeJS.Signals | null]>(
    (resolve, reject) => {
      const ipc = onMessage ? (['ipc'] as const) : []
      const child = spawn(program, args, { cwd, env, stdio: ['pipe', 'pipe', 'pipe', ...ipc] })
      child.on('error', reject).on('close', (...exit) => resolve(exit))
      if (child.pid === undefined) return
      kill = () => {
        child.kill('SIGKILL')
        // Its own children may hold the pipes, and would keep this process from exiting.
        for (const pipe of child.stdio) pipe?.destroy()
      }
      if (onMessage) child.on('message', onMessage)
      if (onLine && child.stdout) createInterface(child.stdout).on('line', onLine)
      child.stdout?.setEncoding('utf8').on('data', (text: string) => {
        stdout += text
        if (stdout.length > maxStdoutChars) kill()
      })
      child.stderr?.setEncoding('utf8').on('data', (text: string) => {
        stderr = (stderr + text).slice(-keptStderrChars)
      })
      if (input !== undefined) child.stdin?.on('error', () => {}).end(input)
      if (niceness !== undefined) lowerPriority(child.pid, niceness)
      if (timeoutMs !== undefined) {
        timer = setTimeout(() => {
          timedOut = true
          kill()
        }, timeoutMs)
      }
      if (signal?.aborted) kill()
      else signal?.addEventListener('abort', kill)
    },
  )
    .catch((error: unknown) => {
      const cause = systemCodeOf(error) ?? null
      throw new ProgramError(`running ${program} failed with ${cause}.`, cause)
    })
    .finally(() => {
      clearTimeout(timer)
      signal?.removeEventListener('abort', kill)
    })

  if (code === 0 && stdout.length <= maxStdoutChars) return stdout
  const lastLine = (stderr.trim() || stdout.trim()).split('\n').at(-1)?.slice(0, 500)
  const message = timedOut
    ? `${program} took more than ${Number(timeoutMs) / 1000} s.`
    : `${program} ended with ${code ?? killedBy}. ${lastLine}`.trim()
  throw new ProgramError(message, code, killedBy, stderr, timedOut)
}

function lowerPriority(pid: number, niceness: number): void {
  try {
    setPriority(pid, niceness)
  } catch {
    // It has exited already, or this process's own priority is lower still.
  }
}
