package token

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
)

// Sealed data is a version byte, a salt, then AES-256-GCM's nonce, ciphertext and tag.
const (
	sealVersion = 1
	saltSize    = 16
	headerSize  = 1 + saltSize
	// rounds is part of version 1. Tokens may be chosen by people, and a backup
	// lets them be guessed offline.
	rounds = 600_000
)

// ErrWrongToken means that data was sealed with another password, or changed since.
var ErrWrongToken = errors.New("sealed with another token")

// Seal encrypts and authenticates data with a password.
func Seal(password string, data []byte) ([]byte, error) {
	header := make([]byte, headerSize)
	header[0] = sealVersion
	_, _ = rand.Read(header[1:]) // documented never to fail
	aead, err := newAEAD(password, header[1:])
	if err != nil {
		return nil, err
	}
	return append(header, aead.Seal(nil, nil, data, header)...), nil
}

// Unseal reverses Seal.
func Unseal(password string, sealed []byte) ([]byte, error) {
	if len(sealed) < headerSize {
		return nil, errors.New("sealed data is cut short")
	}
	if sealed[0] != sealVersion {
		return nil, fmt.Errorf("sealed data has version %d and this quorate reads version %d; use a later release", sealed[0], sealVersion)
	}
	aead, err := newAEAD(password, sealed[1:headerSize])
	if err != nil {
		return nil, err
	}
	data, err := aead.Open(nil, nil, sealed[headerSize:], sealed[:headerSize])
	if err != nil {
		return nil, ErrWrongToken
	}
	return data, nil
}

func newAEAD(password string, salt []byte) (cipher.AEAD, error) {
	key, err := pbkdf2.Key(sha256.New, password, salt, rounds, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// SealJSON seals a value.
func SealJSON[T any](password string, v T) ([]byte, error) {
	plain, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return Seal(password, plain)
}

// UnsealJSON reverses SealJSON.
func UnsealJSON[T any](password string, sealed []byte) (v T, err error) {
	plain, err := Unseal(password, sealed)
	if err == nil {
		err = json.Unmarshal(plain, &v)
	}
	return v, err
}
