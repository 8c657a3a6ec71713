import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { bundlePath } from '../../base/system/package.js'
import { type ProgramError, runProgram } from '../../base/system/programs.js'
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
  let problem: string | undefined
  try {
    const order: TrialOrder = { provider, folder }
    await runProgram(process.execPath, [entryFile, JSON.stringify(order)], {
      timeoutMs: trialLimitMs,
      onMessage(message) {
        problem = (message as { problem?: string }).problem
      },
    })
    return problem
  } catch (error) {
    const { timedOut, signal, code } = error as ProgramError
    const ending = timedOut ? 'hung' : `crashed (${signal ?? `exit code ${code}`})`
    return problem ?? `It ${ending} on a small test model. Update or reinstall its driver.`
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
