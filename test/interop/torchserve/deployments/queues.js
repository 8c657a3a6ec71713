// Full queues, job tickets and timeouts.
import { existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const withConfig = (config) => ({ handler: 'acts.py', config })

export const queues = {
  models: {
    short: withConfig({ jobQueueSize: 1 }),
    ticketed: withConfig({ useJobTicket: true }),
    impatient: withConfig({ clientTimeoutInMills: 200 }),
    strict: withConfig({ responseTimeout: 1 }),
  },
  settings: { load_models: 'all', default_workers_per_model: 1 },
  async calls({ inference, management, grpcInference, describe, workersReady, until, folder }) {
    /** Keeps the model's one worker busy while `meanwhile` runs. */
    async function whileBusy(model, name, meanwhile) {
      const gate = join(folder, model)
      await workersReady(model)
      const held = inference(name, `POST /predictions/${model}`, { body: `hold ${gate}` })
      await until(() => existsSync(`${gate}.reached`))
      await meanwhile()
      writeFileSync(`${gate}.open`, '')
      await held
    }

    let queued
    await whileBusy('short', 'the running request', async () => {
      queued = inference('the waiting request', 'POST /predictions/short', { body: 'int' })
      await until(async () => (await describe('short')).jobQueueStatus.pendingRequests === 1)
      await management('describe a full queue', 'GET /models/short', {
        view: ({ json, ...answer }) => ({ ...answer, json: json[0].jobQueueStatus }),
      })
      await inference('a full queue', 'POST /predictions/short', { body: 'int' })
      await inference('a full queue, by version', 'POST /predictions/short/1.0', { body: 'int' })
      await grpcInference('a full queue, by gRPC', 'Predictions', { model_name: 'short' })
    })
    await queued

    await whileBusy('ticketed', 'with a ticket', () =>
      inference('with no ticket', 'POST /predictions/ticketed', { body: 'int' }),
    )

    await workersReady('impatient')
    await inference('past the client timeout', 'POST /predictions/impatient', {
      body: 'hang',
      mayHang: true,
    })
    await inference('past the response timeout', 'POST /predictions/strict', { body: 'hang' })
    await inference('after the response timeout', 'POST /predictions/strict', { body: 'int' })
  },
}
