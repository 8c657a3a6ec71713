import { explain, ServeError } from '../core/errors.js'
import type { Candidate } from '../core/servable.js'
import {
  impliedOrders,
  listStartupOrders,
  prepareOrder,
  type StartupExtras,
  unusedFlags,
} from '../service/startup.js'
import { planTakeover } from '../service/takeover.js'
import type { Finding } from './finding.js'
import { atHand, fates, notAmong, type Survey, type Version } from './survey.js'

const topic = 'models'

/** In the order of the start, and then the rest of the store. Returns those that would be served. */
export async function* checkModels(
  survey: Survey,
  extras: StartupExtras,
): AsyncGenerator<Finding, Version[]> {
  const { config, snapshot, parts, trial } = survey
  const loaded: Version[] = []
  const admit = async (candidate: Candidate): Promise<Candidate> => {
    const { name, version } = candidate
    if (loaded.some((it) => it.name === name && it.version === version)) {
      await candidate.discard()
      const detail = 'Give one of the two another name, with --models NAME=FILE.'
      throw new ServeError('CONFLICT', `Another archive is ${name} ${version} already`, detail)
    }
    loaded.push({ name, version })
    return candidate
  }

  let orders: Awaited<ReturnType<typeof listStartupOrders>> = []
  try {
    orders = await listStartupOrders(config, parts.modelSources)
  } catch (error) {
    yield { status: 'fail', topic, text: explain(error) }
  }
  const opened: Candidate[] = []
  for (const order of orders) {
    yield await trial.run(topic, order, fates.named, async () => {
      const candidate = await prepareOrder(order, extras, parts.intake, loaded, trial.logger)
      if (candidate === undefined) return undefined
      opened.push(candidate)
      orders.push(...impliedOrders(order, candidate))
      return admit(candidate)
    })
  }
  const refusal = unusedFlags(extras, orders, opened)
  if (refusal !== undefined) yield { status: 'fail', topic, text: explain(refusal) }

  const { models, news } = planTakeover(snapshot, config.foundSnapshot, [...loaded])
  for (const text of news) yield { status: 'ok', topic: 'snapshot', text }
  const records = models.map(atHand)
  for (const record of records) {
    const open = (): Promise<Candidate> => {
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
