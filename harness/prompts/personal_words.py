"""Vocabularies for recognising personal data in column names and values.

All words are in lower case and without accents. A word that begins with * also matches inside a
longer one, as in `custfirstname`, and across separators, as in `first_name`.
"""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words in column names

PERSON_NAME = _words("""
    *firstname *lastname *fullname *middlename *givenname *familyname *maidenname *surname
    *forename *nickname *username *namefirst *namelast *holdername *nameoncard fname lname
    *vorname *nachname *familienname *geburtsname *prenom *nomdefamille *apellido *sobrenome
    *cognome *voornaam *achternaam *fornamn *efternamn *fornavn *etternavn *efternavn *nazwisko
    *prijmeni *soyad *etunimi *sukunimi imie фио *фамилия *отчество
    *姓名 *氏名 *名字 *성명 姓 名
""")
ANY_NAME = _words("""
    *name nm nom nombre nombres nome naam namn navn nimi jmeno isim adi nama имя *名前 *이름 *اسم
""")
PART_OF_A_NAME = _words("first last middle given")  # these must be the column's whole name
ADDRESS = _words("""
    *address addr *street *strasse *anschrift *adres *direccion *domicil *endereco *logradouro
    *indirizzo *straat *alamat *osoite rue calle rua ulica *адрес *улица
    *地址 *住址 *住所 *주소 *عنوان
""")
HOUSE = _words("*housenumber *houseno *streetnumber *streetno *hausnummer *hausnr *huisnummer")
COORDINATE = _words("lat lon lng long *latitude *longitude")
POSTCODE = _words("""
    zip *zipcode *postcode *postal *postleitzahl plz cep cap cp *postnummer *pincode *pocztowy
    *индекс *邮编 *郵便番号 *우편번호
""")
BIRTH = _words("""
    dob yob born bday *birth *geburt *geboorte *naissance *nacimiento *nascimento *nascita
    *urodzenia *narozeni *fodelse *fodsel *dogum *syntyma *lahir *рождения
    *出生 *生日 *生年月日 *생년월일 *ميلاد
""")
IDENTITY = _words("""
    ssn sin nino ni nin tin itin ein nif nie dni cpf cnpj rg curp rfc rut cuit bsn nir ahv nric
    nhs pan tfn vat cpr nip pesel iban bban *socialsecurity *nationalid *nationalinsurance *taxid
    *taxnumber *taxno *taxpayer *idnumber *idno *idcard *identity *identidad *identite *passport
    *passeport *pasaporte *passaport *paspoort *reisepass *passnummer *ausweis *licen *aadha
    *cedula *documento *fiscal *steuerid *steuernummer *steuernr *sozialversicherung
    *securitesociale *personnummer *kimlik *account acct acc *konto *compte *cuenta conta conto
    *rekening *cardnumber *cardnum *cardno *ccnum *creditcard *kartennummer *tarjeta *cartao
    *policynumber *policyno *phone *telefon *mobile tel msisdn *celular
    инн снилс *паспорт *счет *телефон *身份证 *身分證 *护照 *账号 *帐号 *卡号 *手机 *电话
    *口座 *電話 *マイナンバー *주민 *여권 *계좌 *전화 *هوية *جواز
""")
NUMBER = _words("id no nr num number numero nummer")
PERSON = _words("""
    *customer cust *client *holder user person member applicant borrower insured claimant patient
    employee owner buyer payer payee sender recipient receiver beneficiary contact driver
    passenger guest spouse father mother guarantor billing shipping legal account acct
    *kunde *inhaber *empfanger *titula *usuario *klant *клиент *客户 *顧客 *고객
""")
# Next to one of these words, a name or a number does not belong to a person.
THING = _words("""
    *product *produkt *produit *produto *prodotto *merchant merch *item *artikel *shop *store
    *company *firma *firmen *empresa *entreprise *societe *business brand bank branch *hotel
    category model plan campaign channel device browser app os file host domain token currency
    day month event department job service course program
    *comercio *tienda *loja *handler *товар *商品 *产品 *店
""")
REGION = _words("city town country county state region province ville ciudad stadt pays pais")
# With one of these words, a column describes a personal value but does not contain it.
ATTRIBUTE = _words("""
    count cnt length len match matches mismatch verified valid changed changes flag score risk
    similarity distance type kind status rate ratio mean avg min max total amount amt balance
    saldo solde limit fee age days months hours since weight domain
""")

# Words in values

GIVEN_NAMES = _words("""
    aaron adam adrian ahmed aisha alan albert alberto alejandro alessandro alex alexander alexandra
    ali alice amanda amir amit amy ana andre andrea andreas andrew angela anil ann anna anne
    anthony antonio arjun arthur ashley barbara ben benjamin betty bob brandon brenda brian bruno
    camille carl carlos carmen carol caroline catherine charles chloe chris christian christina
    christine christopher claire claudia cynthia daniel daniela david deborah deepak dennis diana
    diego dmitri donald donna dorothy douglas edward elena elizabeth emily emma eric erik eva
    fatima felix fernando francesca francesco francisco francois frank gabriel gary george giovanni
    giulia giuseppe gregory hannah hans hassan heather helen henry hiroshi hugo ibrahim igor ingrid
    irina isabel isabella ivan jack jacob jacques james jan jane janet jason javier jean jeffrey
    jennifer jeremy jessica joao johannes john jonas jonathan jorge jose joseph joshua juan julia
    julie jurgen justin karen karl katarzyna katherine kathleen kelly kenneth kevin kimberly klaus
    kyle larry lars laura lauren lea lena leon liam linda lisa louis luca lucas lucia luis lukas
    manuel marc marco margaret maria marie mario mark marta martin mary matteo matthew megan mehmet
    melissa mia michael michel michelle miguel mohamed mohammed monika muhammad mustafa nancy
    natalia nathalie nathan nicholas nicolas nicole noah olga oliver olivia omar pablo pamela
    patricia patrick paul paula pedro peter petra philippe pierre piotr priya rachel rafael rahul
    raj rajesh rebecca ricardo richard robert roberto ronald rosa ruth ryan sabine samantha samuel
    sandra sara sarah scott sean sergei sharon simon sofia sophia sophie stefan stephanie stephen
    steven susan thomas timothy tom tomasz tyler ursula victor vincent william wolfgang yuki yusuf
    александр алексей анна андрей дмитрий елена иван ирина мария михаил наталья ольга сергей
""")
FAMILY_NAMES = _words("""
    adams allen almeida anderson andersson baker bauer becker bernard bianchi brown campbell carter
    chen clark costa davies davis dubois dupont durand edwards evans fernandez ferreira fischer
    flores garcia gomez gonzalez gupta hall hansen harris hernandez hoffmann huang ivanov jansen
    jensen johansson johnson jones khan kim kowalski kumar lee lewis li liu lopez martinez meyer
    miller mitchell moore moreau muller murphy nelson nguyen nielsen novak nowak oliveira patel
    pereira perez phillips ramirez rivera roberts robinson rodriguez rossi russo sanchez santos
    sato schmidt schneider schulz sharma silva singh smith souza suzuki tanaka taylor thompson
    torres tran turner wagner walker wang weber williams wilson wright wu yang yilmaz zhang
""")
TITLES = _words("mr mrs ms miss dr herr frau mme mlle sr sra")
COMPANY = _words("and sons inc llc ltd plc co corp group gmbh ag sa bv bank store hotel")
# These are the most common Chinese and Korean family names. Each is a name's first character.
FAMILY_CHARACTERS = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐張劉陳楊黃김이박최정강조윤장임"
)
