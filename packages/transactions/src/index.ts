// Serializable transactions across grains, built on the runtime's extension interface.

export { type Around, Starter } from './caller/starter.js';
export { type TransactionStats, transactionsExtension } from './silo/transaction-silo.js';
