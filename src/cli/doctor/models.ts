import { explain, ServeError } from '../../base/core/errors.js'
import type { PreparedModel } from '../../base/core/servable.js'
import {
  listStartupModels,
  type Opened,
  openRequest,
  type StartupExtras,
  type StartupRequest,
  unusedFlags,
  wasUnregistered,
} from '../../control/start-list.js'
import { planTakeover } from '../../control/takeover.js'
import type { Finding } from './finding.js'
import { fates, notAmong, type Survey, storedIn, type Version } from './survey.js'

const topic = 'models'

/** In the order of the start, and then the rest of the store. Returns those that would be served. */
export async function* checkModels(
  survey: Survey,
  extras: StartupExtras,
): AsyncGenerator<Finding, Version[]> {
  const { config, snapshot, parts, trial } = survey
  const loaded: Version[] = []
  const admit = async (candidate: PreparedModel): Promise<PreparedModel> => {
    const { name, version } = candidate
    if (loaded.some((it) => it.name === name && it.version === version)) {
      await candidate.discard()
      const detail = 'Give one of the two another name, with --models NAME=FILE.'
      throw new ServeError('CONFLICT', `Another archive is ${name} ${version} already`, detail)
    }
    loaded.push({ name, version })
    return candidate
  }

  let orders: StartupRequest[] = []
  try {
    orders = (await listStartupModels(config, extras, parts.modelSources)).filter(
      (order) => !wasUnregistered(order, snapshot.all),
    )
  } catch (error) {
    yield { status: 'fail', topic, text: explain(error) }
  }
  const opened: Opened<PreparedModel>[] = []
  for (const order of orders) {
    yield await trial.run(topic, order, fates.named, async () => {
      const candidate = await openRequest(order, orders, opened, parts.intake, trial.logger)
      return candidate && admit(candidate)
    })
  }
  const refusal = unusedFlags(opened)
  if (refusal !== undefined) yield { status: 'fail', topic, text: explain(refusal) }

  const { records: all, logLines: news } = planTakeover(snapshot, config.foundSnapshot, [...loaded])
  for (const text of news) yield { status: 'ok', topic: 'snapshot', text }
  const records = storedIn(all, 'model')
  for (const record of records) {
    const open = (): Promise<PreparedModel> => {
      if (record.saved) trial.logger.info('Its settings in the snapshot outrank its own.')
      return parts.intake(record).then(admit)
    }
    yield await trial.run(topic, record, fates.restored, open, record.change)
  }

  const stored = await parts.modelSources.listStore().catch(() => [])
  for (const url of notAmong([...orders, ...records], config.model_store ?? '', stored)) {
    yield await trial.run(topic, { url }, fates.stored, () =>
      parts.intake({ url, registration: {} }),
    )
  }
  return loaded
}
