// How a handler is found and loaded, and what its context holds.

const inspector = { handler: 'inspector.py', extraFiles: 'helper.py' }

export const handlers = {
  models: {
    inspector: {
      ...inspector,
      version: '2.5',
      config: { batchSize: 3, maxBatchDelay: 1, handler: { top: 2, on: true }, own: [1.5, null] },
    },
    plain: inspector,
    entries: { handler: 'entries.py' },
    named: { handler: 'entries:other' },
    ambiguous: { handler: 'two_classes.py' },
    incomplete: { handler: 'inspector.py' },
    failing: { handler: 'entries:fails_to_load' },
    oversized: { handler: 'entries:too_large_to_load' },
  },
  settings: {
    load_models: 'renamed=inspector.mar,plain.mar,entries.mar,named.mar',
    default_workers_per_model: 1,
  },
  async calls({ inference, management }) {
    for (const body of [
      ...['load', 'name', 'manifest', 'config', 'properties', 'files', 'ids', 'untouched'],
      ...['sequence_keys', 'lifetime'],
    ]) {
      await inference(`context: ${body}`, 'POST /predictions/renamed', { body })
    }
    await inference('context: no config file', 'POST /predictions/plain', { body: 'config' })
    await inference('a function beside a class', 'POST /predictions/entries')
    await inference('a named function', 'POST /predictions/named')

    await inference('/invocations with several models', 'POST /invocations')
    await inference('/invocations with the model in a form', 'POST /invocations', {
      type: 'application/x-www-form-urlencoded',
      body: 'model_name=named',
    })

    await management(
      'register with another handler',
      'POST /models?url=entries.mar&model_name=swapped&handler=entries.py:other',
    )
    await inference('the other handler', 'POST /predictions/swapped')

    for (const model of ['ambiguous', 'incomplete', 'failing', 'oversized']) {
      await management(`load the ${model} handler`, `POST /models?url=${model}.mar`)
    }
    await management('describe after a failed load', 'GET /models/failing')
  },
}
