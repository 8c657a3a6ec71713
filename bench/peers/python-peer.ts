// What the peers have in common: an environment of their own, and shared/peer_models.py.
import { delimiter, join } from 'node:path'
import { pinnedVersion, pythonEnvironment, sources } from './install.js'
import type { Precision, Setup } from './server-adapter.js'

/** Resolves with the pinned version of the peer's main package. */
export async function installPeer(name: string, packageName = name): Promise<string> {
  await pythonEnvironment(name)
  return pinnedVersion(name, packageName)
}

export async function pythonPeer(
  name: string,
  { fixture, tuning, port }: Setup,
  precision: Precision = 'float32',
): Promise<{ bin: string; source: string; env: Record<string, string> }> {
  const bin = join(await pythonEnvironment(name), 'bin')
  const job = {
    kind: fixture.kind,
    folder: fixture.folder,
    port,
    workers: tuning.workers,
    threads: tuning.threads,
    batch_size: tuning.batchSize,
    delay_ms: tuning.delayMs,
    front_ends: tuning.frontEnds ?? 1,
    precision,
  }
  const env = {
    PATH: `${bin}${delimiter}${process.env.PATH}`,
    PYTHONPATH: join(sources, 'shared'),
    PEER_JOB: JSON.stringify(job),
    // The cores are shared out among the workers, so no library gets a pool of its own.
    OMP_NUM_THREADS: '1',
    OPENBLAS_NUM_THREADS: '1',
    TOKENIZERS_PARALLELISM: 'false',
  }
  return { bin, source: join(sources, name), env }
}
