// Token authorization, which is on by default.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { asOperations } from '../views.js'

export const tokens = {
  models: { cat: { handler: 'entries:identity' } },
  flags: [],
  settings: { load_models: 'cat.mar', default_workers_per_model: 1 },
  async calls({ inference, management, metrics, grpcInference, grpcManagement, folder }) {
    const readKeys = () => JSON.parse(readFileSync(join(folder, 'key_file.json'), 'utf8'))
    const keys = readKeys()
    const bearer = (name, from = keys) => `Bearer ${from[name].key}`
    const using = (Authorization) => ({ headers: { Authorization } })
    const predict = (name, options) => inference(name, 'POST /predictions/cat', options)

    await predict('predict with the key', using(bearer('inference')))
    await predict('predict with no key')
    await predict('predict with a wrong key', using('Bearer wrong'))
    await predict('predict with the management key', using(bearer('management')))
    await predict('predict with the API key', using(bearer('API')))
    await predict('predict with no scheme', using(keys.inference.key))
    await predict('predict with the scheme in lower case', using(`bearer ${keys.inference.key}`))
    await inference('ping with the key', 'GET /ping', using(bearer('inference')))
    await inference('ping with no key', 'GET /ping')
    await inference('an unknown path with no key', 'GET /nowhere')
    await inference('an unknown path with the key', 'GET /nowhere', using(bearer('inference')))
    await inference('the API description with no key', 'GET /api-description', {
      view: (answer) => ({ status: answer.status, title: asOperations(answer).api?.title }),
    })
    await metrics('metrics with no key', 'GET /metrics?name[]=absent', {
      view: ({ status }) => ({ status }),
    })

    await management('list with the key', 'GET /models', using(bearer('management')))
    await management('list with no key', 'GET /models')
    await management('list with the inference key', 'GET /models', using(bearer('inference')))
    await management('workflows with no key', 'GET /workflows')
    await management(
      'a model named tokenizer',
      'GET /models/tokenizer',
      using(bearer('management')),
    )

    const cat = { model_name: 'cat' }
    const as = (name) => ({ authorization: bearer(name) })
    await grpcInference('Predictions with the key', 'Predictions', cat, as('inference'))
    await grpcInference('Predictions with no key', 'Predictions', cat)
    await grpcInference('Predictions with the management key', 'Predictions', cat, as('management'))
    await grpcInference('Ping with no key', 'Ping')
    await grpcManagement('ListModels with the key', 'ListModels', { limit: 5 }, as('management'))
    await grpcManagement('ListModels with no key', 'ListModels', { limit: 5 })

    const renew = (name, type, key) => management(name, `GET /token${type}`, using(bearer(key)))
    await renew('renew with the management key', '?type=inference', 'management')
    await renew('renew an unknown type', '?type=other', 'API')
    await renew('renew with no type', '', 'API')
    await renew('renew the inference key', '?type=inference', 'API')
    await predict('predict with the old key', using(bearer('inference')))
    await predict('predict with the new key', using(bearer('inference', readKeys())))
    await management('list with the unchanged key', 'GET /models', using(bearer('management')))
    await renew('renew the management key', '?type=management', 'API')
    await management('list with the old key', 'GET /models', using(bearer('management')))
    await management(
      'list with the new key',
      'GET /models',
      using(bearer('management', readKeys())),
    )
  },
}
