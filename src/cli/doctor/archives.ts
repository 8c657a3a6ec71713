import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import type { ServerConfig } from '../../base/config/server-config.js'
import { systemClock } from '../../base/core/clock.js'
import { explain } from '../../base/core/errors.js'
import { quietLogger } from '../../base/core/logger.js'
import type { GpuInventory } from '../../base/system/gpus.js'
import { readMachineLimits } from '../../base/system/limits.js'
import type { StartupExtras } from '../../control/start-list.js'
import { createServices } from '../../services.js'
import { CpuBudget } from '../../serving/scaling/cpu-budget.js'
import { Snapshot } from '../../storage/snapshot/snapshot.js'
import { StateLock } from '../../storage/state-folder.js'
import type { Finding } from './finding.js'
import { ModelTrial } from './model-trial.js'
import { checkModels } from './models.js'
import { checkWorkflows } from './workflows.js'

/**
 * Takes each archive through the server's own steps, up to where it would start workers. They are
 * unpacked one at a time, in a temporary folder. Nothing is downloaded or installed.
 */
export async function* checkArchives(
  config: ServerConfig,
  extras: StartupExtras,
  gpus: GpuInventory,
): AsyncGenerator<Finding> {
  const snapshotFile = resolve(config.state_dir, 'snapshot.json')
  const claim = (): Promise<never> => Promise.reject(new Error('The doctor writes nothing.'))
  let snapshot = await Snapshot.open(undefined, claim, quietLogger)
  try {
    if (!config.no_config_snapshots)
      snapshot = await Snapshot.open(snapshotFile, claim, quietLogger)
  } catch (error) {
    yield { status: 'fail', topic: 'state_dir', text: explain(error) }
  }

  const folder = await mkdtemp(join(tmpdir(), 'ortserve-doctor-'))
  try {
    const trial = new ModelTrial(config)
    const parts = createServices({
      config: { ...config, state_dir: folder, install_py_dep_per_model: false },
      logger: { ...quietLogger, child: () => trial.logger },
      clock: systemClock,
      gpus,
      budget: new CpuBudget(readMachineLimits()),
      snapshot,
      lock: new StateLock(folder, quietLogger),
      signal: new AbortController().signal,
    })
    const survey = { config, snapshot, parts, trial }
    const loaded = yield* checkModels(survey, extras)
    yield* checkWorkflows(survey, loaded)
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}
