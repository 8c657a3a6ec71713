import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { bundlePath } from '../../base/system/package.js'
import type { ProviderChoice } from '../../runtime/wire/messages.js'

export interface TrialOrder {
  readonly provider: ProviderChoice
  /** An empty folder for the probe model. */
  readonly folder: string
}

const entryFile = bundlePath('cli/doctor/trial-entry.js')
/** TensorRT builds an engine even for the smallest model. */
const trialLimitMs = 120_000

/**
 * Resolves with why the provider does not work, if it does not. The trial has a process of its own,
 * because a bad driver can crash, hang or write to the terminal.
 */
export async function tryProvider(provider: ProviderChoice): Promise<string | undefined> {
  const folder = await mkdtemp(join(tmpdir(), 'ortserve-doctor-'))
  try {
    const child = fork(entryFile, [JSON.stringify({ provider, folder } satisfies TrialOrder)], {
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
      execArgv: [],
      timeout: trialLimitMs,
      killSignal: 'SIGKILL',
    })
    let problem: string | undefined
    child.on('message', (verdict: { problem?: string }) => {
      problem = verdict.problem
    })
    const [code, signal] = await once(child, 'close')
    if (code === 0 || problem !== undefined) return problem
    const ending = child.killed ? 'hung' : `crashed (${signal ?? `exit code ${code}`})`
    return `It ${ending} on a small test model. Update or reinstall its driver.`
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
