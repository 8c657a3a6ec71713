// The gRPC inference and management services.

const act = (body) => ({ model_name: 'acts', input: { body: Buffer.from(body) } })

async function predicting({ grpcInference }) {
  const predict = (name, request) => grpcInference(name, 'Predictions', request)
  const input = { data: Buffer.from('{"a": 1}'), other: Buffer.from([0xff]) }
  await grpcInference('Ping', 'Ping')
  await predict('inputs', { model_name: 'echo', input })
  await predict('no inputs', { model_name: 'echo' })
  await predict('a version', { model_name: 'echo', model_version: '1.0', input })
  await predict('an unknown version', { model_name: 'echo', model_version: '9.9' })
  await predict('an unknown model', { model_name: 'absent' })
  await predict('no model name', {})
  for (const body of [
    ...['text', 'bytes', 'dict', 'empty-text', 'status 404 Lost', 'header X-Own=1'],
    ...['value-error', 'memory-error', 'too-many'],
    ...[400, 401, 403, 404, 409, 413, 416, 422, 429, 499, 500, 501, 503, 504].map(
      (code) => `refuse ${code}`,
    ),
  ]) {
    await predict(body, act(body))
  }

  const stream = (name, request) => grpcInference(name, 'StreamPredictions', request)
  await stream('a stream of text', act('stream text'))
  await stream('a stream of JSON', act('stream dict'))
  await stream('a stream from an unknown model', { model_name: 'absent' })
  await stream('a stream that fails at once', act('refuse 400'))
  await stream('a stream that fails later', act('stream-then-fail'))
  await grpcInference('a stream from a handler that sends none', 'StreamPredictions', act('text'), {
    mayHang: true,
  })
}

async function managing({ grpcManagement: call, grpcInference, workersReady }) {
  const cat = { model_name: 'cat' }
  const absent = { model_name: 'absent' }
  const register = (name, request) => call(name, 'RegisterModel', request)
  await register('register', { url: 'first.mar' })
  await register('register twice', { url: 'first.mar' })
  await register('register with settings', {
    url: 'second.mar',
    initial_workers: 1,
    synchronous: true,
    batch_size: 2,
    max_batch_delay: 3,
    response_timeout: 40,
    startup_timeout: 50,
  })
  await register('register with no url', {})
  await register('register an absent file', { url: 'absent.mar' })
  await register('register a bad runtime', { url: 'first.mar', model_name: 'x', runtime: 'cobol' })
  await register('register one that cannot load', {
    url: 'failing.mar',
    initial_workers: 1,
    synchronous: true,
  })
  await grpcInference('predict with no workers', 'Predictions', cat)

  await call('list', 'ListModels', { limit: 10 })
  await call('list a page', 'ListModels', { limit: 1, next_page_token: 1 })
  await call('list with no limit', 'ListModels')
  await call('describe', 'DescribeModel', { ...cat, model_version: '2.0' })
  await call('describe, customized', 'DescribeModel', { model_name: 'echo', customized: true })
  await call('describe an unknown model', 'DescribeModel', absent)
  await call('describe an unknown version', 'DescribeModel', { ...cat, model_version: '9.9' })

  await call('scale', 'ScaleWorker', { ...cat, min_worker: 1 })
  await workersReady('cat')
  await call('scale and wait', 'ScaleWorker', { ...cat, model_version: '2.0', synchronous: true })
  await call('scale to a maximum below the minimum', 'ScaleWorker', {
    ...cat,
    min_worker: 2,
    max_worker: 1,
  })
  await call('scale an unknown model', 'ScaleWorker', absent)

  await call('set the default', 'SetDefault', { ...cat, model_version: '2.0' })
  await grpcInference('predict the new default', 'Predictions', cat)
  await call('set an unknown default', 'SetDefault', { ...cat, model_version: '9.9' })
  await call('set the default of an unknown model', 'SetDefault', {
    ...absent,
    model_version: '1.0',
  })

  await call('unregister the default of two', 'UnregisterModel', { ...cat, model_version: '2.0' })
  await call('unregister an unknown version', 'UnregisterModel', { ...cat, model_version: '9.9' })
  await call('unregister an unknown model', 'UnregisterModel', absent)
  await call('unregister a version', 'UnregisterModel', { ...cat, model_version: '1.0' })
  await call('unregister with no version', 'UnregisterModel', cat)
}

const oneWorker = { minWorkers: 1, maxWorkers: 1 }

export const grpc = {
  models: {
    echo: { handler: 'echo.py', config: oneWorker },
    acts: { handler: 'acts.py', config: oneWorker },
    first: { name: 'cat', handler: 'entries:identity' },
    second: { name: 'cat', version: '2.0', handler: 'entries:identity' },
    failing: { handler: 'entries:fails_to_load' },
  },
  settings: { load_models: 'echo.mar,acts.mar' },
  async calls(server) {
    for (const model of ['echo', 'acts']) await server.workersReady(model)
    await managing(server)
    await predicting(server)
    await server.grpcOpen('the open protocol while it is off', 'ServerLive')
  },
}
