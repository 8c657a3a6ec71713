import type { ServerConfig } from '../config/server-config.js'
import { systemClock } from '../core/clock.js'
import { explain } from '../core/errors.js'
import { redactUrl } from '../formats/redact.js'
import { Budget } from '../models/budget.js'
import { buildParts, type ParentLogger } from '../parts.js'
import { cannotServe, expandEntries, prepareStartupModels } from '../service/startup.js'
import { StateLock } from '../state/lock.js'
import { Snapshot } from '../state/snapshot.js'
import type { GpuInventory } from '../system/gpus.js'
import { readMachineLimits } from '../system/limits.js'
import type { Finding } from './finding.js'
import { quietLogger } from './quiet-logger.js'

const remoteSource = /(?:^|=)\s*((?:https?|hf):\/\/.*)/i

/**
 * Takes the local models named at start through the server's own steps, up to where it would start
 * their workers, and reads the workflows' specs. Nothing is downloaded, and no weights are loaded.
 */
export async function checkStartupModels(
  config: ServerConfig,
  gpus: GpuInventory,
): Promise<Finding[]> {
  const findings: Finding[] = []
  const logger: ParentLogger = {
    ...quietLogger,
    child: ({ model }) => ({
      ...quietLogger,
      warn: (text) => findings.push({ status: 'warn', topic: 'models', text: `${model}: ${text}` }),
    }),
  }
  const { modelSources, workflowSources, intake, scratch } = buildParts({
    config,
    logger,
    gpus,
    budget: new Budget(readMachineLimits()),
    snapshot: await Snapshot.open(undefined, systemClock, logger),
    lock: new StateLock(config.state_dir, logger),
    signal: new AbortController().signal,
  })

  async function check(topic: string, entry: string, open: () => Promise<string[]>): Promise<void> {
    const url = remoteSource.exec(entry)?.[1]
    if (url !== undefined) {
      findings.push({
        status: 'absent',
        topic,
        text: `${redactUrl(url)} is fetched at start, and was not checked.`,
      })
      return
    }
    try {
      for (const text of await open()) findings.push({ status: 'ok', topic, text })
    } catch (error) {
      findings.push({ status: 'fail', topic, text: explain(error) })
    }
  }

  for (const entry of config.load_models ?? []) {
    await check('models', entry, async () => {
      const candidates = await prepareStartupModels(
        { load_models: [entry], model_snapshot: undefined },
        {},
        modelSources,
        intake,
        logger,
      )
      await Promise.all(candidates.map((candidate) => candidate.discard()))
      return candidates.map(
        ({ name, version }) => `${name} ${version}: its files and settings are in order.`,
      )
    })
  }
  for (const entry of config.load_workflows ?? []) {
    await check('workflows', entry, async () => {
      const texts: string[] = []
      for (const order of await expandEntries([entry], workflowSources)) {
        const files = await workflowSources
          .open(order.url, { namedBy: 'operator' })
          .catch((error: unknown) => {
            throw cannotServe(order, error)
          })
        await files.release()
        texts.push(`${files.name}: its spec is in order. Its models were not checked.`)
      }
      return texts
    })
  }
  await scratch.close()
  return findings
}
