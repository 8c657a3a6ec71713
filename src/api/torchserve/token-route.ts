import type { Access } from '../../service/access.js'
import { invalidKey, methods, type Route } from '../http/listener.js'

/** As in TorchServe, the new key is only written to the key file, never returned. */
export function tokenRoute(access: Access): Route {
  return {
    methods,
    paths: ['/token'],
    key: 'API',
    handle(exchange) {
      const { type } = exchange.query
      if (type !== 'inference' && type !== 'management') {
        exchange.fail({
          ...invalidKey('API'),
          detail: 'Ask for type=inference or type=management.',
        })
        return
      }
      access.renew(type)
      exchange.send(200, { contentType: 'text/plain', data: '\n' })
    },
  }
}
