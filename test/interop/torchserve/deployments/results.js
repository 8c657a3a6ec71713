// What a caller gets for each thing that a handler returns, sets or raises.

/** Results whose digits or escapes would be lost by reading them as JSON. */
const exactActs = ['json-text', 'big-int']

const acts = [
  ...['text', 'empty-text', 'bytes', 'bytearray', 'dict', 'list', 'tuple', 'int', 'true', 'none'],
  ...['accents', 'number-keys', 'noisy'],
  ...['status 201', 'status 202 Taken In', 'status 302 Elsewhere', 'status 404 No Such Cat'],
  ...['status 413', 'status 500', 'status 599 Own', 'processor'],
  ...['content-type application/json', 'content-type text/csv; charset=latin1'],
  ...['header X-Score=0.5', 'header Content-Type=image/png', 'header Cache-Control=private'],
  ...['header x-request-id=theirs'],
  ...['refuse 400', 'refuse 404', 'refuse 413', 'refuse 429', 'refuse 503', 'refuse 599'],
  ...['default-refusal', 'value-error', 'memory-error', 'cuda-memory', 'cuda-mention'],
  ...['not-a-list', 'nothing', 'too-many', 'too-few', 'set', 'nested-bytes'],
  ...['stream text', 'stream bytes', 'stream int', 'stream-with-status'],
]

/** Leaves the digits of JSON as they were written. */
const withoutSpacing = (answer) => ({ ...answer, text: answer.text.replace(/\s/g, '') })

export const results = {
  models: {
    acts: { handler: 'acts.py' },
    pairs: { handler: 'acts.py', config: { batchSize: 2, maxBatchDelay: 600_000 } },
  },
  settings: { load_models: 'acts.mar,pairs.mar', default_workers_per_model: 1 },
  async calls({ inference }) {
    const act = (body, options) => inference(body, 'POST /predictions/acts', { body, ...options })
    for (const body of acts) await act(body)
    for (const body of exactActs) await act(body, { exact: true })
    for (const body of ['floats', 'not-finite', 'stream list']) {
      await act(body, { exact: true, view: withoutSpacing })
    }

    for (const pair of [
      ['batch-size', 'text'],
      ['status 404 Gone', 'header X-Own=1'],
      ['status-for-all 418', 'int'],
      ['refuse 400', 'int'],
      ['value-error', 'int'],
      ['set', 'int'],
    ]) {
      await Promise.all(
        pair.map((body, index) =>
          inference(`${body}, beside ${pair[1 - index]}`, 'POST /predictions/pairs', { body }),
        ),
      )
    }

    await act('stream-then-fail', { mayHang: true })
    await act('crash')
    await inference('after a crash', 'POST /predictions/acts', { body: 'int' })
    // TorchServe gives 507 or 500, by whether it has seen the exit code yet.
    await act('killed', { view: ({ json: { type, message } }) => ({ json: { type, message } }) })
  },
}
