import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { messageOf } from '../src/base/core/errors.js'
import { stopServers } from './servers.js'

/** Lends `measure` a folder, reports its failure in one line, and leaves no server or file behind. */
export async function runBenchmark(measure: (folder: string) => Promise<void>): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), 'ortserve-bench-'))
  try {
    await measure(folder)
  } catch (error) {
    console.error(`error: ${messageOf(error)}`)
    process.exitCode = 1
  } finally {
    await stopServers()
    await rm(folder, { recursive: true, force: true })
  }
}
