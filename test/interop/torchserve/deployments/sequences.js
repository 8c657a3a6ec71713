// Sequence batching, and continuous batching.

const sequenceConfig = {
  sequenceBatching: true,
  sequenceMaxIdleMSec: 600_000,
  maxNumSequence: 3,
  maxSequenceJobQueueSize: 2,
  batchSize: 3,
  maxBatchDelay: 10,
}

export const sequences = {
  models: {
    totals: { handler: 'totals.py', config: sequenceConfig },
    streamed: { handler: 'totals.py', config: sequenceConfig },
    ending: { handler: 'totals.py', config: { ...sequenceConfig, continuousBatching: true } },
    countdown: {
      handler: 'countdown.py',
      config: { continuousBatching: true, batchSize: 2, maxBatchDelay: 10 },
    },
  },
  settings: {
    load_models: 'totals.mar,streamed.mar,ending.mar,countdown.mar',
    default_workers_per_model: 1,
  },
  async calls({ inference, management, grpcInference, workersReady }) {
    for (const model of Object.keys(this.models)) await workersReady(model)
    const add = (name, model, id, number, headers) =>
      inference(name, `POST /predictions/${model}`, {
        body: String(number),
        headers: { ...(id && { ts_request_sequence_id: id }), ...headers },
        mayHang: true,
      })

    await management('describe a stateful model', 'GET /models/totals')
    const opened = await add('open with no id', 'totals', undefined, 1)
    await add('go on by the given id', 'totals', opened.headers.ts_request_sequence_id, 2)
    await add('open with an own id', 'totals', 'a', 10)
    await add('open another', 'totals', 'b', 100)
    await add('go on with the first', 'totals', 'a', 10)
    await add('one sequence too many', 'totals', 'c', 1)

    await add('open one that ends', 'ending', 'a', 1)
    await add('end it', 'ending', 'a', 2, { 'x-last': 'yes' })

    const step = (sequence_id, number) => ({
      model_name: 'streamed',
      sequence_id,
      input: { body: Buffer.from(String(number)) },
    })
    const mayHang = true
    await grpcInference('a two-way stream', 'StreamPredictions2', [step('a', 1), step('a', 2)], {
      mayHang,
    })
    await grpcInference('a sequence by unary gRPC', 'Predictions', step('b', 5), { mayHang })
    await grpcInference(
      'a two-way stream to an unknown model',
      'StreamPredictions2',
      [{ ...step('c', 1), model_name: 'absent' }],
      { mayHang },
    )

    await Promise.all(
      ['3', '5'].map((body) =>
        inference(`${body} steps of continuous batching`, 'POST /predictions/countdown', { body }),
      ),
    )
  },
}
