// Both ends of a long computation that runs in a Node process of its own.
import { writeSync } from 'node:fs'
import { text } from 'node:stream/consumers'
import { parseJsonOr } from '../core/collections.js'
import {
  errorFrom,
  type Failure,
  failureOf,
  messageOf,
  ServeError,
  systemCodeOf,
} from '../core/errors.js'
import { bundlePath } from './package.js'
import { type ProgramError, runProgram } from './programs.js'

/** Takes the share that is done, from 0 to 1. */
export type Report = (share: number) => void

interface Thrown {
  readonly failure?: Failure | undefined
  readonly message: string
  readonly code: string | undefined
}

/** Live traffic comes first. */
export const backgroundNiceness = 10

/** In the server. Rejects with the job's own `ServeError`, or an error that has its system code. */
export async function startJob<Job>(
  entry: string,
  job: Job,
  report: Report,
  signal: AbortSignal | undefined,
): Promise<void> {
  await runProgram(process.execPath, [bundlePath(entry)], {
    input: JSON.stringify(job),
    env: { ...process.env, ORT_DISABLE_TELEMETRY: '1' },
    niceness: backgroundNiceness,
    onLine: (line) => report(Number(line)),
    signal,
  }).catch((error: ProgramError) => {
    signal?.throwIfAborted()
    const thrown = parseJsonOr(error.lastLines(), undefined) as Thrown | undefined
    if (thrown?.failure) throw errorFrom(thrown.failure)
    if (thrown) throw Object.assign(new Error(thrown.message), { code: thrown.code })
    throw error.signal
      ? new Error(`Its process was ended by ${error.signal}. It may need more memory.`)
      : error
  })
}

/** In the process that `startJob` starts. A report fails, and so ends the job, once the server has gone. */
export async function runJob<Job>(work: (job: Job, report: Report) => unknown): Promise<void> {
  let percent = -1
  try {
    await work(JSON.parse(await text(process.stdin)), (share) => {
      if (Math.floor(share * 100) === percent) return
      percent = Math.floor(share * 100)
      writeSync(1, `${share}\n`)
    })
  } catch (error) {
    const failure = error instanceof ServeError ? failureOf(error) : undefined
    const thrown: Thrown = { failure, message: messageOf(error), code: systemCodeOf(error) }
    process.stderr.write(`\n${JSON.stringify(thrown)}\n`)
    process.exitCode = 1
  }
}
